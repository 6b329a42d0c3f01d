// All that is particular to a processor. x86-64 has its own code; any other gets plain C++.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace harrow::affinity {

inline constexpr std::size_t cache_line_bytes = 64;

// For the body of a spin loop.
inline void relax() noexcept {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Bit i says whether bytes[i] is non-zero, for 64 bytes.
inline std::uint64_t nonzero_bytes(const std::uint8_t* bytes) noexcept {
  std::uint64_t mask = 0;
#if defined(__x86_64__)
  for (std::size_t i = 0; i < 64; i += 16) {
    const __m128i group = _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + i));
    mask |= std::uint64_t{static_cast<std::uint16_t>(~_mm_movemask_epi8(_mm_cmpeq_epi8(group, __m128i{})))} << i;
  }
#else
  for (std::size_t i = 0; i < 64; ++i) mask |= std::uint64_t{bytes[i] != 0} << i;
#endif
  return mask;
}

// Zeroes a few KiB of whole words that are in the cache already. On x86-64 memset would use a string instruction, which
// takes half as long again.
inline void zero_in_cache(void* memory, std::size_t bytes) noexcept {
#if defined(__x86_64__)
  auto* next = static_cast<char*>(memory);
  char* const end = next + bytes;
  for (; next < end && reinterpret_cast<std::uintptr_t>(next) % cache_line_bytes != 0; next += 8) {
    std::memset(next, 0, 8);
    asm("");
  }
  for (; end - next >= static_cast<std::ptrdiff_t>(cache_line_bytes); next += cache_line_bytes) {
    for (int i = 0; i < 4; ++i) _mm_store_si128(reinterpret_cast<__m128i*>(next) + i, __m128i{});
    asm("");  // Or the compiler turns the loop back into that call.
  }
  if (next < end) std::memset(next, 0, end - next);
#else
  std::memset(memory, 0, bytes);
#endif
}

// Zeroes whole cache lines without reading them in first, for memory that is too big to stay in the cache.
inline void zero_past_cache(void* memory, std::size_t bytes) noexcept {
#if defined(__x86_64__)
  auto* line = static_cast<__m128i*>(memory);
  for (const __m128i* end = line + bytes / sizeof(__m128i); line < end; line += 4) {
    for (int i = 0; i < 4; ++i) _mm_stream_si128(line + i, __m128i{});
  }
  _mm_sfence();
#else
  std::memset(memory, 0, bytes);
#endif
}

}  // namespace harrow::affinity
