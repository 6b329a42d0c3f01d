// graph: card marking and cache-hostile, deep marking, over two rings in random order.
#pragma once

#include "perf/bench/workloads/worker.hpp"

namespace harrow::bench {

class Graph final : public Worker {
 public:
  Graph(u64 seed, int size) : Worker(seed), nodes_(*new_refs<Node>(size)) {
    for (heap::Ref<Node>& node : nodes_) node = heap::make<Node>(next());
    Node* first = nodes_[0];
    link_red(first, first, first);
    link_blue(first, first, first);
    for (int i = 1; i < size; i++) {
      Node* red = nodes_[below(i)];
      Node* blue = nodes_[below(i)];
      link_red(red, nodes_[i], red->red_next);
      link_blue(blue, nodes_[i], blue->blue_next);
    }
  }

  void step() override {
    const u64 slot = below(nodes_.size());
    Node* node = nodes_[slot];
    Hop* path = new_hop(nullptr, node);
    path = new_hop(path, node->red_next);
    path = new_hop(path, node->red_next->blue_next);
    publish(path);
    u64 sum = 0;
    for (Hop* hop = path; hop; hop = hop->next) sum += hop->node->value;
    record(sum);
    heap::destroy_list(path);
    scratch(32);

    if (below(4) == 0) {
      Node* fresh = heap::make<Node>(next());
      link_red(node->red_prev, fresh, node->red_next);
      link_blue(node->blue_prev, fresh, node->blue_next);
      heap::replace<Node>(nodes_[slot], fresh);
      return;
    }

    Node* target = nodes_[below(nodes_.size())];
    if (target == node) return;
    node->red_prev->red_next = node->red_next;
    node->red_next->red_prev = node->red_prev;
    link_red(target, node, target->red_next);
  }

  void verify() override {
    for (Node* node : nodes_) record(node->value + 3 * node->red_next->value + 5 * node->blue_prev->value);
  }

 private:
  struct Node {
    u64 value;
    heap::Ref<Node> red_next{}, red_prev{}, blue_next{}, blue_prev{};

    void trace(auto& visit) { visit(red_next, red_prev, blue_next, blue_prev); }
  };

  struct Hop {
    heap::Ref<Hop> next;
    heap::Ref<Node> node;

    void trace(auto& visit) { visit(next, node); }
  };

  static Hop* new_hop(Hop* rest, Node* node) { return heap::make<Hop>(rest, node); }

  static void link_red(Node* before, Node* node, Node* after) {
    node->red_prev = before;
    node->red_next = after;
    before->red_next = node;
    after->red_prev = node;
  }

  static void link_blue(Node* before, Node* node, Node* after) {
    node->blue_prev = before;
    node->blue_next = after;
    before->blue_next = node;
    after->blue_prev = node;
  }

  Refs<Node>& nodes_;
};

}  // namespace harrow::bench
