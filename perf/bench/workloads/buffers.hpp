// buffers: fragmentation, from large arrays among small objects, some of them pinned.
#pragma once

#include <algorithm>
#include <array>

#include "perf/bench/workloads/worker.hpp"

namespace harrow::bench {

class Buffers final : public Worker {
 public:
  Buffers(u64 seed, int size) : Worker(seed), slots_(*new_refs<Buffer>(size)), blocks_(*new_refs<Bytes>(block_count)) {
    for (heap::Ref<Buffer>& slot : slots_) slot = new_buffer();
    for (u64 i = 0; i < block_count; i++) pin_new_block(i);
  }

  void step() override {
    heap::Ref<Buffer>& slot = slots_[below(slots_.size())];
    record(slot->digest());
    heap::replace<Buffer>(slot, new_buffer());
    scratch(1024);

    if (below(4) != 0) return;
    const u64 index = below(block_count);
    record(ends(*blocks_[index]));
    pin_new_block(index);
  }

  void verify() override {
    for (Buffer* buffer : slots_) record(buffer->digest());
    for (Bytes* block : blocks_) record(ends(*block));
  }

 private:
  static constexpr u64 block_count = 64;

  struct Buffer {
    heap::Ref<Bytes> data;
    heap::Ref<Cell> tags;

    void trace(auto& visit) { visit(data, tags); }
    void destroy_parts() {
      heap::destroy<Bytes>(data);
      heap::destroy_list<Cell>(tags);
    }
    u64 digest() { return page_sum(*data) + list_sum(tags); }
  };

  Buffer* new_buffer() {
    const u64 floor = u64{65536} << below(6);
    const u64 length = std::max<u64>(87040, floor + below(floor));
    const bool pinned = below(8) == 0;
    Bytes* data = stamp(pinned ? heap::make_pinned_array<std::uint8_t>(length) : new_bytes(length));
    return heap::make<Buffer>(data, new_list(32));
  }

  void pin_new_block(u64 index) {
    Bytes* block = filled(page_bytes, next());
    pins_[index] = block;
    heap::replace<Bytes>(blocks_[index], block);
  }

  Refs<Buffer>& slots_;
  Refs<Bytes>& blocks_;
  std::array<heap::Pinned<Bytes>, block_count> pins_;
};

}  // namespace harrow::bench
