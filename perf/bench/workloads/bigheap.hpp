// bigheap: a large heap of small items and 1 MB arrays, for one full compacting collection.
#pragma once

#include "perf/bench/workloads/worker.hpp"

namespace harrow::bench {

class BigHeap final : public Worker {
 public:
  BigHeap(u64 seed, int size)
      : Worker(seed), tables_(*new_refs<Table>(size)), blobs_(*new_refs<Bytes>(size * blobs_per_segment)) {
    for (int segment = 0; segment < size; segment++) {
      for (int i = 0; i < blobs_per_segment; i++)
        blobs_[segment * blobs_per_segment + i] = stamp(new_bytes(blob_bytes));
      tables_[segment] = new_table();
    }
  }

  // Drops a scattered quarter of the items.
  void step() override {
    for (Table* table : tables_) {
      for (heap::Ref<Item>& head : *table) {
        for (heap::Ref<Item>* link = &head; *link;) {
          if ((*link)->key & 3) {
            link = &(*link)->next;
          } else {
            heap::replace<Item>(*link, (*link)->next);
          }
        }
      }
    }
  }

  void verify() override {
    for (Table* table : tables_) {
      for (Item* item : *table) {
        for (; item; item = item->next) record(item->key + item->a + item->b + item->c + item->d);
      }
    }
    for (Bytes* blob : blobs_) record(page_sum(*blob));
  }

 private:
  static constexpr int blobs_per_segment = 9;
  static constexpr int blob_bytes = 1 << 20;
  static constexpr int table_slots = 1 << 17;
  static constexpr int items_per_segment = 204'613;

  struct Item {
    heap::Ref<Item> next;
    u64 key;
    u64 a = key + 1, b = key + 2, c = key + 3, d = key + 4;

    void trace(auto& visit) { visit(next); }
  };
  using Table = Refs<Item>;

  Table* new_table() {
    Table* table = new_refs<Item>(table_slots);
    for (int i = 0; i < items_per_segment; i++) {
      heap::Ref<Item>& head = (*table)[below(table_slots)];
      Item* rest = head;
      head = heap::make<Item>(rest, next());
    }
    return table;
  }

  Refs<Table>& tables_;
  Refs<Bytes>& blobs_;
};

}  // namespace harrow::bench
