#include "tests/stress/shadow.hpp"

#include <string>

#include "tests/stress/fault.hpp"

namespace harrow::stress {

void fault(const Shadow& shadow, const char* what) {
  fault(std::string(what) + " (" + std::string(shadow.kind->name) + ", " + std::to_string(shadow.words.size()) +
        " words)");
}

Held match(Object* object, Shadow* shadow, Reach reach) {
  if (!shadow) {
    expect(!object, "a reference that should be null is not");
    return {};
  }
  const auto require = [&](bool holds, const char* otherwise) {
    if (!holds) fault(*shadow, otherwise);
  };
  const Held held{object, shadow};
  const auto address = reinterpret_cast<std::uintptr_t>(object);
  require(object, "a reference has become null");
  require(address % shadow->kind->alignment == 0, "an object is misaligned");
  require(!shadow->fixed_address || shadow->fixed_address == address, "an immovable object has moved");
  require(!shadow->destroyed.load(), "a reachable object has been destroyed");
  require(reach == Reach::maybe_dead || !shadow->seen_dead.load() || shadow->revived.load(),
          "a reachable object has been finalized, or has lost a weak reference");
  require(!shadow->kind->is_array || *reinterpret_cast<std::size_t*>(object) == shadow->length,
          "a reference leads to an array of another length");
  require(!shadow->is_stamped() || held.word<std::uintptr_t>(0) == shadow->words[0],
          "a reference leads to something else");
  const std::uint32_t hash = shadow->hash.load();
  require(!hash || identity_hash(object) == hash, "a reference leads to an object with another hash");
  return held;
}

Held match_weak(Object* object, Shadow* shadow, Reach reach) {
  if (object || !shadow) return match(object, shadow, reach);
  shadow->seen_dead.store(true);
  return {};
}

Held read(Held holder, std::size_t word, Reach reach) {
  const Shadow& shadow = *holder.shadow;
  switch (shadow.role(word)) {
    case Role::strong: return match(holder.word<Ref<Object>>(word).get(), shadow.target(word), reach);
    case Role::atomic: return match(holder.word<AtomicRef<Object>>(word).load(), shadow.target(word), reach);
    case Role::weak: return match_weak(holder.word<WeakRef<Object>>(word).get(), shadow.target(word), reach);
    case Role::data: break;
  }
  if (holder.word<std::uintptr_t>(word) != shadow.words[word]) fault(shadow, "an object's data has changed");
  return {};
}

Held read_dependent(Held key, Reach reach) {
  const Shadow& shadow = *key.shadow;
  if (!shadow.dependent_value) return {};
  if (shadow.dependent.key() != key.object) fault(shadow, "a dependent handle has lost its key");
  return match(shadow.dependent.value(), shadow.dependent_value, reach);
}

void write(Held holder, std::size_t word, Held value) {
  switch (holder.shadow->role(word)) {
    case Role::strong: holder.word<Ref<Object>>(word) = value.object; break;
    case Role::atomic: holder.word<AtomicRef<Object>>(word).store(value.object); break;
    case Role::weak: holder.word<WeakRef<Object>>(word) = value.object; break;
    case Role::data: return;
  }
  holder.shadow->words[word] = reinterpret_cast<std::uintptr_t>(value.shadow);
}

void check_weak_selves(Held held) {
  const Shadow& shadow = *held.shadow;
  if (!shadow.has_weak_selves) return;
  if (shadow.long_weak_self.get() != held.object) fault(shadow, "a long weak handle has lost its target");
  Object* target = shadow.weak_self.get();
  if (target != held.object && (target || !shadow.revived.load())) fault(shadow, "a weak handle has lost its target");
}

}  // namespace harrow::stress
