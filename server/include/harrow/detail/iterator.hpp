// Reaching the elements of a collected array without losing sight of the array.
#pragma once

#include <compare>
#include <cstddef>
#include <iterator>
#include <type_traits>

#include "harrow/detail/abi.h"

namespace harrow::detail {

// An optimiser may otherwise keep only `array - k`, which a collection cannot recognise. Here the array is live until
// the element's own address is in a register, and that address is all that the access can be made from.
template <class T>
HARROW_INLINE T* anchored(T* element, const void* array) noexcept {
  asm("" : "+r"(element) : "r"(array));
  return element;
}

template <class T>
class Iterator {
 public:
  using iterator_concept = std::contiguous_iterator_tag;
  using iterator_category = std::random_access_iterator_tag;
  using value_type = std::remove_cv_t<T>;
  using element_type = T;
  using difference_type = std::ptrdiff_t;
  using pointer = T*;
  using reference = T&;

  Iterator() = default;
  Iterator(const void* array, T* element) noexcept : array_(array), element_(element) {}
  operator Iterator<const T>() const noexcept requires(!std::is_const_v<T>) { return {array_, element_}; }

  T& operator*() const noexcept { return *anchored(element_, array_); }
  T* operator->() const noexcept { return anchored(element_, array_); }
  T& operator[](difference_type index) const noexcept { return *anchored(element_ + index, array_); }

  Iterator& operator+=(difference_type count) noexcept {
    element_ += count;
    return *this;
  }
  Iterator& operator-=(difference_type count) noexcept { return *this += -count; }
  Iterator& operator++() noexcept { return *this += 1; }
  Iterator& operator--() noexcept { return *this -= 1; }
  Iterator operator++(int) noexcept { return {array_, element_++}; }
  Iterator operator--(int) noexcept { return {array_, element_--}; }

  friend Iterator operator+(Iterator at, difference_type count) noexcept { return at += count; }
  friend Iterator operator+(difference_type count, Iterator at) noexcept { return at += count; }
  friend Iterator operator-(Iterator at, difference_type count) noexcept { return at -= count; }
  friend difference_type operator-(Iterator left, Iterator right) noexcept { return left.element_ - right.element_; }
  friend bool operator==(Iterator left, Iterator right) noexcept { return left.element_ == right.element_; }
  friend auto operator<=>(Iterator left, Iterator right) noexcept { return left.element_ <=> right.element_; }

 private:
  const void* array_ = nullptr;
  T* element_ = nullptr;
};

}  // namespace harrow::detail
