// Handles, finalizers and destructors, and the order in which an object's death reaches them.
#include <pthread.h>

#include <atomic>
#include <future>
#include <set>
#include <thread>

#include "tests/api/helpers.hpp"

namespace harrow::tests::api::lifetime {

// The finalizer thread writes it, and a test reads it after waiting for that.
struct Fate {
  int finalized = 0;
  int destroyed = 0;
  std::int64_t seen = 0;
  std::string thread;
  std::function<void(struct Mortal&)> on_finalize;
};

struct Destructible {
  explicit Destructible(Fate& its) : fate(&its) {}
  ~Destructible() {
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    fate->thread = name.data();
    fate->seen += static_cast<std::int64_t>(text.size() + numbers.size());
    ++fate->destroyed;
  }
  void trace(auto&) {}

  Fate* fate;
  std::string text = std::string(100, 't');
  std::vector<int> numbers{1, 2, 3};
};

struct Mortal {
  explicit Mortal(Fate& its) : fate(&its) {}
  ~Mortal() { ++fate->destroyed; }
  void finalize() {
    ++fate->finalized;
    fate->seen += held->key;
    if (fate->on_finalize) fate->on_finalize(*this);
  }
  void trace(auto& visit) { visit(held, part); }

  Fate* fate;
  Ref<Node> held = node(42);
  Ref<Destructible> part;
};

TEST_CASE("A Root is copied, moved and destroyed with no Mutator, on any thread", "[api]") {
  const Runtime runtime(verified);
  auto root = mutate([] { return Root<Node>(list(3)); });
  const Weak<Node> weak = root;
  std::vector<Root<Node>> copies(5000, root);
  const Root<const Node> constant = root;
  root = nullptr;
  collect_each_generation();
  CHECK((root == nullptr && weak && constant));
  CHECK(is_list(copies.back(), 3));
  std::thread([&] { root = std::move(copies.front()), copies.clear(); }).join();
  collect();
  CHECK(is_list(root, 3));
}

TEST_CASE("Handles become null when their runtime ends, and serve the next", "[api]") {
  Root<Node> root;
  Pinned<Node> pinned;
  Weak<Node> weak;
  Dependent<Node, Node> dependent;
  for (int life = 0; life < 2; ++life) {
    {
      const Runtime runtime(verified);
      mutate([&] {
        weak = pinned = root = list(2);
        dependent.reset(root, root);
      });
      collect(0);
      CHECK(is_list(root, 2));
      CHECK((pinned && weak && dependent));
    }
    CHECK((!root && !pinned && !weak && !dependent && !root.get() && !dependent.value() && !Root<const Node>(root)));
  }
}

TEST_CASE("An old handle that is given a young target keeps it", "[api]") {
  const Runtime runtime(verified);
  auto root = mutate([] { return Root<Node>(node(0)); });
  auto dependent = mutate([&] { return Dependent<Node, Node>(root, root); });
  const Root<Node> key = root;
  collect();
  collect(0);
  mutate([&] {
    root = list(4);
    dependent.reset(key, node(6));
  });
  collect(0);
  churn(mib);
  CHECK(is_list(root, 4));
  CHECK(mutate([&] { return dependent.value()->key; }) == 6);
}

TEST_CASE("A Pinned target stays in place, and is read with no Mutator", "[api]") {
  const Runtime runtime(verified);
  const std::size_t length = GENERATE(100, 200'000);
  churn(mib);
  mutate([] { keep_alive(make_array<char>(mib)); });
  const auto pinned = mutate([&] { return Pinned<Array<char>>(make_array<char>(length)); });
  char* bytes = pinned->data();
  collect_each_generation();
  CHECK(last_collection()->pinned_objects == 1);
  collect(2, CollectionMode::aggressive);
  CHECK(address(pinned->data()) == address(bytes));
}

TEST_CASE("Weak handles follow their target, and clear when its generation is collected", "[api]") {
  const Runtime runtime(verified);
  auto root = mutate([] { return Root<Node>(node(1)); });
  const Weak<Node> weak = root;
  const LongWeak<Node> long_weak = root;
  collect_each_generation();
  CHECK(mutate([&] { return weak == root && long_weak == root; }));
  root.reset();
  collect(1);
  CHECK((weak && long_weak));
  collect(2);
  CHECK((!weak && !long_weak));
}

struct Watcher {
  WeakRef<Mortal> watched;
  void trace(auto& visit) { visit(watched); }
};

TEST_CASE("Death clears short weak references, finalizes, clears long ones, and then destroys", "[api]") {
  const int generation = GENERATE(1, 2);
  Fate fate;
  Fate part;
  const Runtime runtime(verified);
  Weak<Mortal> weak;
  LongWeak<Mortal> long_weak;
  Dependent<Mortal, Node> dependent;
  Root<Watcher> watcher;
  mutate([&] {
    Mortal* mortal = make<Mortal>(fate);
    mortal->part = make<Destructible>(part);
    long_weak = weak = mortal;
    dependent.reset(mortal, node(3));
    watcher = make<Watcher>(mortal);
  });
  collect_and_finalize(generation);
  CHECK((!weak && long_weak && dependent));
  CHECK(mutate([&] { return !watcher->watched && dependent.value()->key == 3; }));
  CHECK((fate.finalized == 1 && fate.seen == 42 && fate.destroyed == 0 && part.destroyed == 0));
  collect_and_finalize();
  CHECK((!long_weak && !dependent));
  CHECK((fate.finalized == 1 && fate.destroyed == 1 && part.destroyed == 1));
}

TEST_CASE("A dependent value lives as long as its key, and does not keep it", "[api]") {
  const int generation = GENERATE(0, 2);
  const Runtime runtime(verified);
  Root<Node> first;
  std::vector<Dependent<Node, Node>> chain;
  mutate([&] {
    Node* value = node(0);
    for (int link = 1; link <= 3000; ++link) {
      Node* key = node(link);
      value->next = key;
      chain.emplace_back(key, value);
      value = key;
    }
    first = value;
  });
  collect(generation, CollectionMode::compacting);
  churn(mib);
  CHECK(mutate([&] {
    return std::ranges::all_of(chain, [](const auto& link) { return link && link.value()->next == link.key(); });
  }));
  first.reset();
  collect(generation + (generation < 2));
  CHECK(std::ranges::none_of(chain, [](const auto& link) { return link.key() || link.value(); }));
}

TEST_CASE("An identity hash stays with its object, and few objects share one", "[api]") {
  const Runtime runtime(verified);
  std::vector<std::pair<Root<Node>, std::uint32_t>> hashed;
  mutate([&] {
    for (int count = 0; count < 1000; ++count) {
      Node* made = node(count);
      hashed.emplace_back(made, identity_hash(made));
    }
  });
  collect_each_generation();
  const Mutator mutator;
  std::set<std::uint32_t> distinct;
  for (const auto& [root, hash] : hashed) {
    if (identity_hash(root.get()) == hash) distinct.insert(hash);
  }
  CHECK(distinct.size() >= 998);
  CHECK(identity_hash(nullptr) == 0);
}

TEST_CASE("Short-lived objects with destructors die in a young collection, on the finalizer thread", "[api]") {
  Fate fate;
  const Runtime runtime(verified);
  mutate([&] {
    for (int count = 0; count < 5000; ++count) keep_alive(make<Destructible>(fate));
  });
  collect_and_finalize(0);
  CHECK((fate.destroyed == 5000 && fate.seen == 5000 * 103));
  CHECK(fate.thread == "harrow-final");
  collect(1);
  CHECK(last_collection()->after.size() < 64 * kib);
  CHECK(statistics().collections[2] == 0);
}

TEST_CASE("Objects that wait for a slow finalizer thread are not tenured", "[api]") {
  Fate fate;
  Fate slow;
  std::promise<void> begun;
  std::promise<void> go_on;
  const Runtime runtime({.heap_count = 2, .gen0_size = mib, .verify = true});
  set_latency_mode(LatencyMode::low_latency);  // On a slow machine this looks idle, and would be collected for that.
  slow.on_finalize = [&](Mortal&) {
    const Blocking blocking;
    begun.set_value();
    go_on.get_future().wait();
  };
  mutate([&] { keep_alive(make<Mortal>(slow)); });
  collect();
  begun.get_future().wait();
  int made = 0;
  for (; collections() < 6; ++made) mutate([&] { keep_alive(make<Destructible>(fate)); });
  go_on.set_value();
  wait_for_pending_finalizers();
  collect_and_finalize(1);
  collect(1);
  CHECK(fate.destroyed == made);
  CHECK(last_collection()->after.size() < 64 * kib);
  CHECK(statistics().collections[2] == 1);
}

TEST_CASE("Ending the runtime runs each outstanding destructor once, and no finalizer", "[api]") {
  Fate fate;
  Root<Mortal> kept;
  {
    const Runtime runtime(verified);
    mutate([&] { kept = make<Mortal>(fate); });
    collect();
    mutate([&] { keep_alive(make<Mortal>(fate)); });
  }
  CHECK((fate.destroyed == 2 && fate.finalized == 0));
}

TEST_CASE("A finalizer can be suppressed and registered again", "[api]") {
  const auto [calls, runs] = GENERATE(table<std::string, int>({{"s", 0}, {"ss", 0}, {"sr", 1}, {"r", 2}, {"srs", 0}}));
  CAPTURE(calls);
  Fate fate;
  const Runtime runtime(verified);
  mutate([&fate, steps = calls] {
    const Mortal* mortal = make<Mortal>(fate);
    for (const char step : steps) step == 's' ? suppress_finalizer(mortal) : reregister_finalizer(mortal);
  });
  collect_and_finalize();
  CHECK(fate.destroyed == (runs == 0));
  collect_and_finalize();
  CHECK(fate.finalized == runs);
  CHECK(fate.destroyed == 1);
}

TEST_CASE("A finalizer can revive its object, allocate, collect and wait", "[api]") {
  const bool again = GENERATE(false, true);
  Fate fate;
  Root<Mortal> revived;
  const Runtime runtime(verified);
  fate.on_finalize = [&](Mortal& mortal) {
    if (fate.finalized > 1) return;
    revived = &mortal;
    mortal.held = node(100);
    if (again) reregister_finalizer(&mortal);
    collect_and_finalize(0);
  };
  mutate([&] { keep_alive(make<Mortal>(fate)); });
  collect_and_finalize();
  collect_and_finalize();
  REQUIRE(revived);
  CHECK(mutate([&] { return revived->held->key; }) == 100);
  CHECK((fate.finalized == 1 && fate.destroyed == 0));
  revived.reset();
  collect_and_finalize();
  collect_and_finalize();
  CHECK((fate.finalized == 1 + again && fate.destroyed == 1));
}

struct Digest {
  int* calls;
  int finalize() { return ++*calls; }
  void trace(auto&) {}
};

TEST_CASE("A finalize() that gives a result is no finalizer", "[api]") {
  int calls = 0;
  const Runtime runtime(verified);
  mutate([&] { keep_alive(make<Digest>(&calls)); });
  collect_and_finalize();
  CHECK(calls == 0);
}

// It grows old in its constructor, between one field and the next.
struct Slow {
  explicit Slow(int depth) : before(list(3)), inner(depth ? make<Slow>(depth - 1) : nullptr), after(grown_old()) {}
  static Node* grown_old() {
    collect_each_generation();
    return list(5);
  }
  void trace(auto& visit) { visit(before, inner, after); }

  Ref<Node> before;
  Ref<Slow> inner;
  Ref<Node> after;
};

TEST_CASE("A constructor may allocate and collect, in the first object of a type and in later ones", "[api]") {
  const Runtime runtime(verified);
  for (int round = 0; round < 2; ++round) {
    const auto slow = mutate([] { return Root<Slow>(make<Slow>(2)); });
    collect(0);
    churn(mib);
    const Mutator mutator;
    for (const Slow* at = slow.get(); at; at = at->inner) CHECK((is_list(at->before, 3) && is_list(at->after, 5)));
  }
}

struct Fails : Mortal {
  Fails(Fate& its, bool fail) : Mortal(its) {
    collect(0);
    if (fail) throw std::runtime_error("no");
  }
  void trace(auto& visit) { Mortal::trace(visit); }
};

TEST_CASE("An object whose constructor throws is neither finalized nor destroyed again", "[api]") {
  Fate failed;
  Fate made;
  {
    const Runtime runtime(verified);
    for (int round = 0; round < 2; ++round) {
      const Mutator mutator;
      CHECK_THROWS_AS(make<Fails>(failed, true), std::runtime_error);
      keep_alive(make<Fails>(made, false));
    }
    collect_and_finalize();
  }
  CHECK((failed.finalized == 0 && failed.destroyed == 2));  // Unwinding destroys the base.
  CHECK((made.finalized == 2 && made.destroyed == 2));
}

}  // namespace harrow::tests::api::lifetime
