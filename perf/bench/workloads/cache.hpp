// cache: a server whose requests make garbage, and now and then replace an old entry.
#pragma once

#include <cstring>

#include "perf/bench/workloads/worker.hpp"

namespace harrow::bench {

class Cache final : public Worker {
 public:
  Cache(u64 seed, int size) : Worker(seed), buckets_(*new_refs<Entry>(size)) {
    for (int key = 0; key < size; key++) {
      heap::Ref<Entry>& head = bucket_of(key);
      head = new_entry(key, head);
    }
  }

  void step() override {
    const u64 key = below(buckets_.size());
    const bool replace = below(10) == 0;
    Header* headers = nullptr;
    for (int i = 0; i < 8; i++) {
      const u64 name = next();
      headers = heap::make<Header>(headers, filled(16 + (name >> 58), name), name);
    }

    heap::Ref<Entry>* link = &bucket_of(key);
    while ((*link)->key != key) link = &(*link)->next;
    if (replace) heap::replace<Entry>(*link, new_entry(key, (*link)->next));
    Entry* entry = *link;

    Bytes* payload = entry->payload;
    Bytes* response = new_bytes(payload->size());
    std::memcpy(response->data(), payload->data(), payload->size());
    heap::keep_alive(payload);
    Request* request = heap::make<Request>(headers, response, key);
    publish(request);
    u64 sum = request->key + ends(*request->response) + list_sum(entry->metadata);
    for (Header* header = request->headers; header; header = header->next) sum += header->name + ends(*header->value);
    record(sum);
    heap::destroy(request);
  }

  void verify() override {
    for (Entry* entry : buckets_) {
      for (; entry; entry = entry->next) record(entry->key + ends(*entry->payload) + list_sum(entry->metadata));
    }
  }

 private:
  struct Entry {
    heap::Ref<Entry> next;
    heap::Ref<Bytes> payload;
    heap::Ref<Cell> metadata;
    u64 key;

    void trace(auto& visit) { visit(next, payload, metadata); }
    void destroy_parts() {
      heap::destroy<Bytes>(payload);
      heap::destroy_list<Cell>(metadata);
    }
  };

  struct Header {
    heap::Ref<Header> next;
    heap::Ref<Bytes> value;
    u64 name;

    void trace(auto& visit) { visit(next, value); }
    void destroy_parts() { heap::destroy<Bytes>(value); }
  };

  struct Request {
    heap::Ref<Header> headers;
    heap::Ref<Bytes> response;
    u64 key;

    void trace(auto& visit) { visit(headers, response); }
    void destroy_parts() {
      heap::destroy_list<Header>(headers);
      heap::destroy<Bytes>(response);
    }
  };

  heap::Ref<Entry>& bucket_of(u64 key) { return buckets_[((mix(key) >> 32) * buckets_.size()) >> 32]; }

  Entry* new_entry(u64 key, Entry* successor) {
    const u64 length = 32 + below(481);
    Bytes* payload = filled(length, next());
    return heap::make<Entry>(successor, payload, new_list(1 + below(3)), key);
  }

  Refs<Entry>& buckets_;
};

}  // namespace harrow::bench
