// The shadow of a collected object: what it must hold, kept in malloc memory.
//
// An object of any type is seen as a row of words, whose roles repeat a pattern. A shadow has the same row, with other
// shadows in place of references.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "harrow/harrow.hpp"

namespace harrow::stress {

struct Object;  // Of any type.
class Graph;

enum class Role : char { data = 'd', strong = 's', atomic = 'a', weak = 'w' };

struct Kind {
  std::string_view name;
  std::string_view pattern;
  std::size_t alignment = 8;
  bool is_array = false;
  bool has_finalizer = false;
  // For arrays whose element is one whole pattern.
  void (*copy)(Object* from, std::size_t from_index, Object* to, std::size_t to_index, std::size_t count) = nullptr;
};

struct Shadow {
  explicit Shadow(Graph& its_graph) : graph(its_graph) {}

  [[nodiscard]] Role role(std::size_t word) const { return Role{kind->pattern[word % kind->pattern.size()]}; }
  [[nodiscard]] Shadow* target(std::size_t word) const { return reinterpret_cast<Shadow*>(words[word]); }
  // Whether the first word is data, which then never changes and tells the object from all others.
  [[nodiscard]] bool is_stamped() const { return !words.empty() && role(0) == Role::data; }

  // Constant once another thread can reach the object.
  Graph& graph;
  const Kind* kind = nullptr;
  std::size_t length = 0;            // Of an array.
  std::uintptr_t fixed_address = 0;  // Of an object that must never move.
  bool frozen = false;

  // Under the graph's lock for this shadow, as are the object's own words.
  std::vector<std::uintptr_t> words;
  Weak<Object> weak_self;
  LongWeak<Object> long_weak_self;
  Dependent<Object, Object> dependent;  // Whose key is this object.
  Shadow* dependent_value = nullptr;
  bool has_weak_selves = false;
  bool suppressed = false;
  int finalizers_owed = 0;

  std::atomic<std::uint32_t> hash{0};  // Zero until it is asked for.
  std::atomic<bool> destructor_owed{false};
  std::atomic<bool> destroyed{false};
  // The collector has called it unreachable. Only its own finalizer may bring it back, having cut all its edges.
  std::atomic<bool> seen_dead{false};
  std::atomic<bool> revived{false};

  std::uint64_t audit = 0;  // The last that reached it. The auditor's own.
};

// An object and its shadow, or null. On a stack it keeps the object alive and in place.
struct Held {
  Object* object = nullptr;
  Shadow* shadow = nullptr;

  explicit operator bool() const { return object != nullptr; }

  template <class Field>
  [[nodiscard]] Field& word(std::size_t index) const {
    auto* field = reinterpret_cast<std::uintptr_t*>(object) + shadow->kind->is_array + index;
    return *reinterpret_cast<Field*>(detail::anchored(field, object));
  }
};

// How an object was come by. One that may be waiting for a finalizer is only looked at, and never stored.
enum class Reach : std::uint8_t { strong, maybe_dead };

[[noreturn]] void fault(const Shadow& shadow, const char* what);

// Faults unless `object` is the one that `shadow` stands for, or both are null.
Held match(Object* object, Shadow* shadow, Reach reach);
// The same for what a weak reference gave, which may also be null if the object is dead.
Held match_weak(Object* object, Shadow* shadow, Reach reach);

// These need the holder's lock. Reading checks the word, and gives null for data.
Held read(Held holder, std::size_t word, Reach reach);
Held read_dependent(Held key, Reach reach);
void write(Held holder, std::size_t word, Held value);
void check_weak_selves(Held held);

}  // namespace harrow::stress
