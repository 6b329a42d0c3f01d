// The collected types, chosen to reach every shape and placement that the collector tells apart.
#pragma once

#include <array>
#include <cstdint>

#include "tests/stress/graph.hpp"

namespace harrow::stress {

struct Leaf {
  std::uintptr_t stamp = 0;
  void trace(auto& /*visit*/) {}
};

struct Pair {
  std::uintptr_t stamp = 0;
  Ref<Object> left, right;
  void trace(auto& visit) { visit(left, right); }
};

struct Record {
  std::uintptr_t stamp = 0;
  Ref<Object> strong;
  WeakRef<Object> weak;
  void trace(auto& visit) { visit(strong, weak); }
};

struct Mixed {
  Record record;
  AtomicRef<Object> atomic;
  void trace(auto& visit) { visit(record, atomic); }
};

template <std::size_t Pairs, std::size_t Alignment = 8>
struct alignas(Alignment) Block {
  std::array<Pair, Pairs> pairs;
  void trace(auto& visit) { visit(pairs); }
};

// The front of every type that has a finalizer or a destructor.
struct Tracked {
  explicit Tracked(Shadow& its_shadow) : shadow(&its_shadow) {}

  void run_finalizer() { shadow->graph.finalize({reinterpret_cast<Object*>(this), shadow}); }
  void run_destructor() const {
    if (!shadow->destructor_owed.exchange(false)) fault(*shadow, "a destructor has run twice, or with no constructor");
    if (shadow->is_stamped() && pair.stamp != shadow->words[0]) fault(*shadow, "a destructor found other data");
    shadow->destroyed.store(true);
    shadow->graph.destroyed.fetch_add(1);
  }

  Pair pair;
  Shadow* shadow;
};

struct Mortal : Tracked {
  using Tracked::Tracked;
  void finalize() { run_finalizer(); }
  void trace(auto& visit) { visit(pair); }
};

template <bool Movable>
struct Owner : Tracked {
  explicit Owner(Shadow& its_shadow) : Tracked(its_shadow) { shadow->destructor_owed.store(true); }
  // `build` may allocate, collect and throw.
  Owner(Shadow& its_shadow, const auto& build) : Tracked(its_shadow) {
    build(this);
    shadow->destructor_owed.store(true);
  }
  ~Owner() { run_destructor(); }
  void trace(auto& visit) { visit(pair); }
};

struct MortalOwner : Owner<false> {
  using Owner::Owner;
  void finalize() { run_finalizer(); }
  void trace(auto& visit) { visit(pair); }
};

}  // namespace harrow::stress

template <>
struct harrow::is_movable<harrow::stress::Owner<true>> : std::true_type {};
