#include "tests/stress/audit.hpp"

#include <deque>

namespace harrow::stress {
namespace {

// Breadth first, so that what gets cut off is what lies farthest from the roots.
class Walk {
 public:
  Walk(Graph& graph, bool prune) : graph_(graph), prune_(prune) {
    const Mutator mutator;
    for (auto& entry : graph.shelves) reach(graph.get(entry));
    for (auto& entry : graph.frozen) reach(graph.get(entry));
    for (auto& entry : graph.roots) reach(graph.get(entry));
    for (auto& entry : graph.pins) reach(graph.get(entry));
    for (; !pending_.empty(); pending_.pop_front()) {
      visit(match(pending_.front().root.get(), pending_.front().shadow, Reach::strong));
      safepoint();
    }
    for (auto& entry : graph.weaks) graph.get(entry);
    for (auto& entry : graph.long_weaks) graph.get(entry);
    graph.stacks.audit();
  }

  [[nodiscard]] bool reached(const Shadow& shadow) const { return shadow.audit == number_; }

 private:
  struct Pending {
    Root<Object> root;
    Shadow* shadow;
  };

  // False if there is no room for it.
  bool reach(Held held, bool may_cut = false) {
    if (!held || reached(*held.shadow)) return true;
    if (may_cut && bytes_ > graph_.most_live_bytes) return false;
    held.shadow->audit = number_;
    bytes_ += (held.shadow->words.size() + 2) * sizeof(std::uintptr_t);
    pending_.push_back({held.object, held.shadow});
    return true;
  }

  void visit(Held held) {
    Shadow& shadow = *held.shadow;
    const auto guard = graph_.lock(held);
    check_weak_selves(held);
    reach(read_dependent(held, Reach::strong));
    for (std::size_t word = 0; word < shadow.words.size(); ++word) {
      const Held target = read(held, word, Reach::strong);
      if (shadow.role(word) == Role::weak) {
        if (!target) shadow.words[word] = 0;
        else if (!prune_) weak_targets.push_back(target.shadow);
      } else if (!reach(target, prune_ && !shadow.frozen)) {
        write(held, word, {});
      }
    }
  }

  static inline std::uint64_t walks = 0;

  Graph& graph_;
  const bool prune_;
  const std::uint64_t number_ = ++walks;
  std::size_t bytes_ = 0;
  std::deque<Pending> pending_;

 public:
  std::vector<Shadow*> weak_targets;  // Of the weak fields that are not null, unless it prunes.
};

void settle(Graph& graph, CollectionMode mode) {
  const auto deaths = [&] { return graph.finalized.load() + graph.destroyed.load(); };
  graph.settling.store(true);
  // The first pass flushes out what was queued before. A suppressed finalizer can keep its object for one more, unseen.
  for (int quiet = 0; quiet < 2;) {
    const std::uint64_t before = deaths();
    collect(2, mode);
    wait_for_pending_finalizers();
    quiet = deaths() == before ? quiet + 1 : 0;
  }
  graph.settling.store(false);
}

void check_dead(const Shadow& shadow) {
  if (shadow.finalizers_owed != 0) fault(shadow, "a dead object has not been finalized");
  if (shadow.destructor_owed.load()) fault(shadow, "a dead object has not been destroyed");
  if (shadow.weak_self || shadow.long_weak_self || shadow.dependent) fault(shadow, "a handle outlives its target");
}

template <class Entries>
void forget_dead(Entries& entries, const Walk& walk) {
  for (auto& entry : entries) {
    if (!entry.shadow || walk.reached(*entry.shadow)) continue;
    if (entry.handle) fault(*entry.shadow, "a weak handle outlives its target");
    entry.shadow = nullptr;
  }
}

}  // namespace

void audit(Graph& graph) { const Walk walk(graph, true); }

void audit_exactly(Graph& graph, CollectionMode mode) {
  settle(graph, mode);
  const Walk walk(graph, false);
  for (const Shadow* target : walk.weak_targets) {
    if (!walk.reached(*target)) fault(*target, "a weak field outlives its target");
  }
  forget_dead(graph.weaks, walk);
  forget_dead(graph.long_weaks, walk);
  std::erase_if(graph.shadows, [&](const auto& shadow) {
    if (!walk.reached(*shadow)) check_dead(*shadow);
    return !walk.reached(*shadow);
  });
}

}  // namespace harrow::stress
