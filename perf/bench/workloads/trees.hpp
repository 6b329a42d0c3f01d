// trees: allocation throughput, beside one long-lived tree.
#pragma once

#include "perf/bench/workloads/worker.hpp"

namespace harrow::bench {

class Trees final : public Worker {
 public:
  Trees(u64 seed, int size) : Worker(seed), long_lived_(build(size, next())) {}

  void step() override {
    for (int depth = 6; depth <= 18; depth += 4) {
      for (int i = 0; i < 1 << (18 - depth); i++) churn((1 << depth) - 1);
    }
  }

  void verify() override { record(sum(long_lived_)); }

 private:
  struct Node {
    heap::Ref<Node> left, right;
    u64 value;

    void trace(auto& visit) { visit(left, right); }
    void destroy_parts() {
      heap::destroy<Node>(left);
      heap::destroy<Node>(right);
    }
  };

  void churn(int nodes) {
    Node* tree = build(nodes, next());
    publish(tree);
    record(sum(tree));
    publish(nullptr);
    heap::destroy(tree);
  }

  static Node* build(int nodes, u64 value) {
    Node* left = nodes > 1 ? build(nodes / 2, 2 * value) : nullptr;
    Node* right = nodes > 2 ? build((nodes - 1) / 2, 2 * value + 1) : nullptr;
    return heap::make<Node>(left, right, value);
  }

  static u64 sum(Node* node) {
    u64 total = node->value;
    if (node->left) total += sum(node->left);
    if (node->right) total += 3 * sum(node->right);
    return total;
  }

  Node* long_lived_;
};

}  // namespace harrow::bench
