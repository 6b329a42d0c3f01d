#include "tests/stress/factory.hpp"

#include <algorithm>

#include "tests/stress/types.hpp"

namespace harrow::stress {
namespace {

constexpr std::size_t word_bytes = sizeof(std::uintptr_t);

template <class T>
void copy_elements(Object* from, std::size_t from_index, Object* to, std::size_t to_index, std::size_t count) {
  copy(*reinterpret_cast<Array<T>*>(from), from_index, *reinterpret_cast<Array<T>*>(to), to_index, count);
}

namespace kinds {
constexpr Kind leaf{"leaf", "d"};
constexpr Kind pair{"pair", "dss"};
constexpr Kind mixed{"mixed", "dswa"};
constexpr Kind block{"block", "dss"};
constexpr Kind aligned_16{"block aligned to 16", "dss", 16};
constexpr Kind aligned_64{"block aligned to 64", "dss", 64};
constexpr Kind aligned_4096{"block aligned to 4096", "dss", 4096};
constexpr Kind owner{"owner", "dss"};
constexpr Kind mortal{.name = "mortal", .pattern = "dss", .has_finalizer = true};
constexpr Kind bytes{.name = "byte array", .pattern = "d", .is_array = true};
constexpr Kind words{.name = "word array", .pattern = "d", .is_array = true, .copy = copy_elements<std::uintptr_t>};
constexpr Kind references{.name = "Ref array", .pattern = "s", .is_array = true, .copy = copy_elements<Ref<Object>>};
constexpr Kind weaks{.name = "WeakRef array", .pattern = "w", .is_array = true, .copy = copy_elements<WeakRef<Object>>};
constexpr Kind records{.name = "struct array", .pattern = "dsw", .is_array = true, .copy = copy_elements<Record>};
}  // namespace kinds

struct Abandoned {};

}  // namespace

Shadow& Factory::new_shadow(const Kind& kind) {
  Shadow& shadow = *shadows_.emplace_back(std::make_unique<Shadow>(graph_));
  shadow.kind = &kind;
  return shadow;
}

Held Factory::adopt(void* object, Shadow& shadow, std::size_t words, bool fixed) {
  const Held held{static_cast<Object*>(object), &shadow};
  shadow.words.resize(words);
  if (fixed) shadow.fixed_address = reinterpret_cast<std::uintptr_t>(object);
  const std::uint64_t stamp = random_.word();
  for (std::size_t word = 0; word < words; ++word) {
    if (held.word<std::uintptr_t>(word) != 0) fault(shadow, "a new object is not zeroed");
    if (shadow.role(word) == Role::data) held.word<std::uintptr_t>(word) = shadow.words[word] = stamp + word;
  }
  if (!shadow.is_stamped()) shadow.hash.store(identity_hash(object));
  made_bytes_ += (words + 1) * word_bytes;
  return match(held.object, &shadow, Reach::strong);
}

template <class T>
Held Factory::plain(const Kind& kind) {
  const bool pinned = random_.one_in(16);
  return adopt(pinned ? make_pinned<T>() : make<T>(), new_shadow(kind), sizeof(T) / word_bytes, pinned);
}

template <class T>
Held Factory::tracked(const Kind& kind) {
  Shadow& shadow = new_shadow(kind);
  const Held held = adopt(make<T>(shadow), shadow, sizeof(Pair) / word_bytes, !is_movable<T>::value);
  shadow.finalizers_owed = kind.has_finalizer;
  return held;
}

template <class T>
Held Factory::array(const Kind& kind, std::size_t length) {
  const bool pinned = random_.one_in(16);
  Array<T>* object = pinned ? make_pinned_array<T>(length) : make_array<T>(length);
  Shadow& shadow = new_shadow(kind);
  shadow.length = length;
  return adopt(object, shadow, length * sizeof(T) / word_bytes, pinned);
}

// An object that may grow old, and is given young ones, while its constructor runs.
Held Factory::built() {
  Shadow& shadow = new_shadow(kinds::owner);
  const auto build = [&](Tracked* object) {
    const Held held = adopt(object, shadow, sizeof(Pair) / word_bytes, false);
    write(held, 1, any());
    if (random_.one_in(200)) collect(static_cast<int>(random_.below(2)));
    write(held, 2, any());
    if (random_.one_in(4)) throw Abandoned{};
  };
  try {
    void* object =
        random_.one_in(2) ? static_cast<void*>(make<Owner<true>>(shadow, build)) : make<Owner<false>>(shadow, build);
    return {static_cast<Object*>(object), &shadow};
  } catch (const Abandoned&) {
    return {};
  }
}

// Mostly short; now and then past a chunk, the large-object threshold or a region.
std::size_t Factory::any_length(std::size_t element_bytes) {
  const int bits = random_.one_in(40) ? 21 : 10;
  return std::min(random_.skewed(bits), graph_.most_live_bytes / 4) / element_bytes;
}

Held Factory::references(std::size_t length) { return array<Ref<Object>>(kinds::references, length); }
Held Factory::records(std::size_t length) { return array<Record>(kinds::records, length); }

Held Factory::frozen(Held next) {
  Shadow& shadow = new_shadow(kinds::pair);
  shadow.frozen = true;
  shadow.words = {random_.word(), reinterpret_cast<std::uintptr_t>(next.shadow), 0};
  const Pair* pair = make_frozen<Pair>(shadow.words[0], next.object, nullptr);
  shadow.fixed_address = reinterpret_cast<std::uintptr_t>(pair);
  return {reinterpret_cast<Object*>(const_cast<Pair*>(pair)), &shadow};
}

Held Factory::any() {
  if (random_.one_in(300)) {
    switch (random_.below(8)) {
      case 0: return plain<Block<4000>>(kinds::block);
      case 1: return plain<Block<512, 4096>>(kinds::aligned_4096);
      default: return plain<Block<200>>(kinds::block);
    }
  }
  switch (random_.below(32)) {
    case 0: return plain<Block<21>>(kinds::block);
    case 1: return plain<Block<22>>(kinds::block);  // Just too long for a mask of its slots.
    case 2: return plain<Block<2, 16>>(kinds::aligned_16);
    case 3: return plain<Block<8, 64>>(kinds::aligned_64);
    case 4: return tracked<Owner<false>>(kinds::owner);
    case 5: return tracked<Owner<true>>(kinds::owner);
    case 6: return tracked<Mortal>(kinds::mortal);
    case 7: return tracked<MortalOwner>(kinds::mortal);
    case 8: return built();
    case 9: return array<std::byte>(kinds::bytes, any_length(1));
    case 10: return array<std::uintptr_t>(kinds::words, any_length(word_bytes));
    case 11: return array<WeakRef<Object>>(kinds::weaks, any_length(word_bytes));
    case 12: return records(any_length(sizeof(Record)));
    case 13:
    case 14: return references(any_length(word_bytes));
    case 15:
    case 16: return plain<Leaf>(kinds::leaf);
    default: return random_.one_in(4) ? plain<Mixed>(kinds::mixed) : plain<Pair>(kinds::pair);
  }
}

}  // namespace harrow::stress
