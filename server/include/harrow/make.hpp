// Making collected objects.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>
#include <utility>

#include "harrow/detail/layout.hpp"

namespace harrow {

// Whether the collector may move a T by copying its bytes. Specialise it to overrule the default; a type that points
// into itself must say false.
template <class T>
struct is_movable : std::bool_constant<std::is_trivially_destructible_v<T> && std::is_move_constructible_v<T>> {};

namespace detail {

enum class Placement : std::uint8_t { movable, immovable };

// Compaction keeps an alignment of 8 bytes and no more, so stricter types stay where they are made.
template <class T>
inline constexpr Placement placement_of = is_movable<T>::value && alignof(T) <= 8 ? Placement::movable
                                                                                  : Placement::immovable;

// These throw OutOfMemory. The object is zeroed; `length` goes into its first word.
HARROW_API void* allocate_slowly(std::uint64_t header, std::size_t bytes, std::size_t length, Placement placement,
                                 std::size_t alignment);
HARROW_API void* allocate_frozen(std::size_t object_bytes, std::size_t alignment);

// Until the first object of a type is whole, its layout is unknown and its bytes are scanned as a stack is.
HARROW_API void* begin_first(std::atomic<std::uint64_t>& unlearnt, std::string_view name, std::size_t object_bytes,
                             Placement placement, std::size_t alignment);
// Gives the object its real header, or none if its constructor threw.
HARROW_API void end_first(void* object, std::uint64_t header) noexcept;

// Registers a constructed object's finalizer and destructor. If that fails, destroys it and throws.
HARROW_API void track(void* object);
// Throws std::invalid_argument if the object refers to a collected one.
HARROW_API void freeze(void* object, std::uint64_t header);

// A finalize() that gives a result, as a hash function's does, is meant for another caller.
template <class T>
concept HasFinalizer = requires(T& object) {
  { object.finalize() } -> std::same_as<void>;
};

template <Placement Where, std::size_t Alignment>
HARROW_INLINE void* allocate(std::uint64_t header, std::size_t bytes, const std::size_t* length) {
  if constexpr (Alignment <= 8) {
    auto* context = Where == Placement::movable ? &harrow_abi1_thread.movable : &harrow_abi1_thread.immovable;
    void* object = nullptr;
    if (harrow_detail_bump(context, header, bytes, length, &object)) return object;
  }
  return allocate_slowly(header, bytes, length ? *length : 0, Where, Alignment);
}

template <class T>
[[gnu::noinline, gnu::cold]] std::uint64_t learn(T& object) {
  SlotFinder finder(std::addressof(object));
  if constexpr (std::is_class_v<T>) object.trace(finder);
  Layout layout{.name = type_name<T>(), .fixed_bytes = sizeof(T), .fixed_slots = finder.slots()};
  if constexpr (HasFinalizer<T>) layout.finalize = [](void* dead) { static_cast<T*>(dead)->finalize(); };
  if constexpr (!std::is_trivially_destructible_v<T>) {
    layout.destroy = [](void* dead) { std::destroy_at(static_cast<T*>(dead)); };
  }
  const std::uint64_t header = define_type(layout);
  digest_of<T>.store(finder.digest());
  header_of<T>.store(header);
  return header;
}

template <class T>
void check_trace(T& object) {
  SlotFinder finder(std::addressof(object), false);
  object.trace(finder);
  if (finder.digest() != digest_of<T>.load())
    harrow_abi1_fail("trace names the same fields for every object of a type");
}

// Parentheses where a constructor takes the arguments, and braces for an aggregate, whose last members may be left out.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
template <class T, class... Args>
HARROW_INLINE T* construct(void* memory, Args&&... args) {
  static_assert(!std::is_array_v<T>, "harrow: use make_array for arrays");
  static_assert(std::is_scalar_v<T> || DeclaresTrace<T>,
                "harrow: a class given to make declares its own public `void trace(auto& visit)`; "
                "an inherited one does not count");
  static_assert(!std::is_pointer_v<T>, "harrow: a plain pointer in the heap is not traced; use a struct with a Ref");
  static_assert(alignof(T) <= max_alignment, "harrow: the alignment is over 4,096 bytes");
  static_assert(sizeof(T) < max_fixed_bytes, "harrow: the type is 1 GiB or more; use make_array");
  if constexpr (std::is_constructible_v<T, Args...>) {
    return ::new (memory) T(std::forward<Args>(args)...);
  } else {
    return ::new (memory) T{std::forward<Args>(args)...};
  }
}
#pragma GCC diagnostic pop

template <class T, Placement Where, class... Args>
HARROW_INLINE T* make(Args&&... args) {
  // Acquire: collections that meet this header will read the type that it names.
  const std::uint64_t header = header_of<T>.load(std::memory_order_acquire);
  T* object = nullptr;
  if (header) [[likely]] {
    object =
        construct<T>(allocate<Where, alignof(T)>(header, cell_bytes(sizeof(T)), nullptr), std::forward<Args>(args)...);
    if constexpr (HARROW_CHECKED && std::is_class_v<T>) check_trace(*object);
  } else {
    // Inline, because a call would make the likely path keep the arguments in memory.
    struct First {
      void* memory;
      std::uint64_t header = 0;
      HARROW_INLINE ~First() { end_first(memory, header); }
    } first{begin_first(unlearnt_header_of<T>, type_name<T>(), sizeof(T), Where, alignof(T))};
    object = construct<T>(first.memory, std::forward<Args>(args)...);
    first.header = learn(*object);
  }
  if constexpr (HasFinalizer<T> || !std::is_trivially_destructible_v<T>) track(object);
  return object;
}

}  // namespace detail

// Makes a collected T. Needs a Mutator; throws OutOfMemory, or what the constructor throws.
template <class T, class... Args>
[[nodiscard]] HARROW_INLINE T* make(Args&&... args) {
  using Plain = std::remove_cv_t<T>;
  return detail::make<Plain, detail::placement_of<Plain>>(std::forward<Args>(args)...);
}

// As make, but the object never moves.
template <class T, class... Args>
[[nodiscard]] T* make_pinned(Args&&... args) {
  return detail::make<std::remove_cv_t<T>, detail::Placement::immovable>(std::forward<Args>(args)...);
}

// Makes an immortal, constant T, which no collection marks or moves, and whose destructor never runs. It may refer
// only to other frozen objects; otherwise this throws std::invalid_argument.
template <class T, class... Args>
[[nodiscard]] const T* make_frozen(Args&&... args) {
  using Plain = std::remove_cv_t<T>;
  Plain* object = detail::construct<Plain>(detail::allocate_frozen(sizeof(T), alignof(T)), std::forward<Args>(args)...);
  const std::uint64_t header = detail::header_of<Plain>.load();
  detail::freeze(object, header ? header : detail::learn(*object));
  return object;
}

}  // namespace harrow
