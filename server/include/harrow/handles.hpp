// Handles: references from outside the heap and the stacks.
//
// A handle can be copied, converted, moved, reset and destroyed anywhere. Reading its target, or giving it one, needs a
// Mutator. It becomes null when its runtime ends.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "harrow/ref.hpp"
#include "harrow/runtime.hpp"

namespace harrow {
namespace detail {

enum class HandleKind : std::uint8_t { strong, pinned, short_weak, long_weak, dependent };

// The collector updates these words with the world stopped, and clears them when the runtime ends.
struct HandleWords {
  void* target;
  void* value;
};

// Those that give a handle throw std::bad_alloc if there is no memory for it.
HARROW_API HandleWords* create_handle(HandleKind kind, const void* target, const void* value);
HARROW_API HandleWords* copy_handle(const HandleWords* handle);
HARROW_API void set_handle(HandleWords* handle, const void* target, const void* value) noexcept;
HARROW_API void destroy_handle(HandleWords* handle) noexcept;
HARROW_API void check_targets(const void* target, const void* value) noexcept;

// Owns a handle's words; has none until it is first given a target.
class OwnedHandle {
 public:
  constexpr OwnedHandle() noexcept = default;
  OwnedHandle(const OwnedHandle& other) : words_(other.words_ ? copy_handle(other.words_) : nullptr) {}
  OwnedHandle(OwnedHandle&& other) noexcept : words_(std::exchange(other.words_, nullptr)) {}
  OwnedHandle& operator=(OwnedHandle other) noexcept {
    std::swap(words_, other.words_);
    return *this;
  }
  ~OwnedHandle() {
    if (words_) destroy_handle(words_);
  }

  void set(HandleKind kind, const void* target, const void* value) {
    if (HARROW_CHECKED && target) check_targets(target, value);
    if (!target) *this = OwnedHandle();
    else if (words_) set_handle(words_, target, value);
    else words_ = create_handle(kind, target, value);
  }

  // Relaxed: a change by the collector is ordered by stopping this thread.
  [[nodiscard]] HARROW_INLINE void* read(void* HandleWords::*word, bool can_move = true) const noexcept {
    void* object = words_ ? __atomic_load_n(&(words_->*word), __ATOMIC_RELAXED) : nullptr;
    if (object && can_move) harrow_detail_check_running("reading a handle needs a Mutator, outside Blocking");
    return object;
  }

  [[nodiscard]] bool has_target() const noexcept {
    return words_ && __atomic_load_n(&words_->target, __ATOMIC_RELAXED);  // Relaxed: only compared with null.
  }

 private:
  HandleWords* words_ = nullptr;
};

template <class T, HandleKind Kind>
class Handle {
 public:
  using element_type = T;
  static constexpr bool holds_collected = true;

  constexpr Handle() noexcept = default;
  constexpr Handle(std::nullptr_t) noexcept {}
  Handle(T* object) { reset(object); }
  template <std::convertible_to<Pointer<T>> U>
  Handle(const U& object) {
    reset(object);
  }

  template <ConvertsTo<T> U, HandleKind K>
  Handle(const Handle<U, K>& other) {
    *this = other;
  }
  template <ConvertsTo<T> U, HandleKind K>
  Handle(Handle<U, K>&& other) {
    *this = std::move(other);
  }

  template <ConvertsTo<T> U, HandleKind K>
  Handle& operator=(const Handle<U, K>& other) {
    if (!other) return *this = nullptr;
    const Mutator mutator;
    return *this = other.get();
  }
  template <ConvertsTo<T> U, HandleKind K>
  Handle& operator=(Handle<U, K>&& other) {
    *this = other;
    other.reset();
    return *this;
  }
  Handle& operator=(T* object) {
    reset(object);
    return *this;
  }
  template <std::convertible_to<Pointer<T>> U>
  Handle& operator=(const U& object) {
    reset(object);
    return *this;
  }
  void reset(Pointer<T> object = nullptr) { handle_.set(Kind, object.value, nullptr); }

  [[nodiscard]] HARROW_INLINE T* get() const noexcept {
    return static_cast<T*>(handle_.read(&HandleWords::target, Kind != HandleKind::pinned));
  }

  // A weak target can die between a test and a use, so weak handles offer only get().
  T* operator->() const noexcept requires(Kind == HandleKind::strong || Kind == HandleKind::pinned) { return get(); }
  std::add_lvalue_reference_t<T> operator*() const noexcept
      requires(Kind == HandleKind::strong || Kind == HandleKind::pinned) {
    return *get();
  }

  // These compare targets.
  template <class U>
  bool operator==(U* other) const noexcept {
    return get() == other;
  }
  template <class U, Strength S>
  bool operator==(const Field<U, S>& other) const noexcept {
    return get() == other.get();
  }
  template <class U, HandleKind K>
  bool operator==(const Handle<U, K>& other) const noexcept {
    return get() == other.get();
  }

  // These two need no Mutator.
  explicit operator bool() const noexcept { return handle_.has_target(); }
  bool operator==(std::nullptr_t) const noexcept { return !handle_.has_target(); }

 private:
  OwnedHandle handle_;
};

}  // namespace detail

// Keeps its target alive.
template <class T>
using Root = detail::Handle<T, detail::HandleKind::strong>;

// Keeps its target alive and in place, so that reading it needs no Mutator, and a plain pointer to it stays good.
template <class T>
using Pinned = detail::Handle<T, detail::HandleKind::pinned>;

// Becomes null when its target is unreachable, before any finalizer can revive that.
template <class T>
using Weak = detail::Handle<T, detail::HandleKind::short_weak>;

// Becomes null only when no finalizer can revive its target.
template <class T>
using LongWeak = detail::Handle<T, detail::HandleKind::long_weak>;

// An ephemeron: keeps the value alive while something else keeps the key alive. Both become null when the key dies.
template <class Key, class Value>
class Dependent {
 public:
  constexpr Dependent() noexcept = default;
  Dependent(detail::Pointer<Key> key, detail::Pointer<Value> value) { reset(key, value); }

  void reset(detail::Pointer<Key> key = nullptr, detail::Pointer<Value> value = nullptr) {
    handle_.set(detail::HandleKind::dependent, key.value, value.value);
  }

  [[nodiscard]] Key* key() const noexcept { return static_cast<Key*>(handle_.read(&detail::HandleWords::target)); }
  [[nodiscard]] Value* value() const noexcept { return static_cast<Value*>(handle_.read(&detail::HandleWords::value)); }
  explicit operator bool() const noexcept { return handle_.has_target(); }

 private:
  detail::OwnedHandle handle_;
};

}  // namespace harrow
