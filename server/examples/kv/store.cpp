// The store is a hash trie. A node never changes once it is published, and every update is one compare-and-swap
// on a slot. A reader may still be copying a value that a writer has just unlinked, which without a collector
// would take hazard pointers or epochs. Nor can a swap be fooled by a reused address, since the thread that
// expects a node keeps it alive.
//
// Invariant: a slot that holds a branch holds it for ever, so no update can land in a detached part of the trie.
// The price is that the branches stay when their keys are erased.
#include "server/examples/kv/store.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <functional>

namespace harrow::kv {

using Text = Array<char>;

// An entry, or the link to a branch.
struct Node {
  Ref<Text> key, value;
  Ref<Branch> branch;

  void trace(auto& visit) { visit(key, value, branch); }
};

struct Branch {
  std::array<AtomicRef<Node>, 16> slots;

  void trace(auto& visit) { visit(slots); }
};

namespace {

// The text must stay in place while the view is used, which keep_alive sees to.
std::string_view view(Text* text) { return {text->data(), text->size()}; }

Text* make_text(std::string_view bytes) {
  Text* text = make_array<char>(bytes.size());
  std::copy(bytes.begin(), bytes.end(), text->begin());
  return text;
}

// The way to a key, four bits to a level: its hash, then its length, then its bytes. So two keys always part,
// even if their hashes are equal.
class Path {
 public:
  explicit Path(std::string_view key) : key_(key), hash_(std::hash<std::string_view>{}(key)) {}

  std::size_t digit(std::size_t level) const {
    constexpr std::size_t word_digits = sizeof(std::size_t) * CHAR_BIT / 4;
    if (level < word_digits) return digit_of(hash_, level);
    if (level < 2 * word_digits) return digit_of(key_.size(), level - word_digits);
    return digit_of(static_cast<unsigned char>(key_[level / 2 - word_digits]), level % 2);
  }

 private:
  static std::size_t digit_of(std::size_t word, std::size_t index) { return (word >> (4 * index)) & 15; }

  std::string_view key_;
  std::size_t hash_;
};

// Follows a key down the trie, to the slot where its entry is or would be. Lives on the stack.
class Cursor {
 public:
  Cursor(Branch* top, std::string_view key) : key_(key), path_(key), branch_(top) { descend(); }

  // What the slot held when it was last read: nothing, this key's entry, or another key's.
  Node* entry() const { return entry_; }
  bool found() const {
    if (!entry_) return false;
    Text* key = entry_->key;
    const bool same = view(key) == key_;
    keep_alive(key);
    return same;
  }

  // Replaces entry() unless another thread changed the slot first, in which case the cursor looks again.
  bool swap(Node* successor) {
    if (slot().compare_exchange_strong(entry_, successor)) return true;
    descend();
    return false;
  }

  // Moves another key's entry a level down, out of the way.
  void split() {
    Node* link = make<Node>();
    link->branch = make<Branch>();
    Text* key = entry_->key;
    link->branch->slots[Path(view(key)).digit(level_ + 1)].store(entry_);
    keep_alive(key);
    if (swap(link)) descend();
  }

 private:
  AtomicRef<Node>& slot() const { return branch_->slots[path_.digit(level_)]; }

  void descend() {
    for (entry_ = slot().load(); entry_ && entry_->branch; entry_ = slot().load()) {
      branch_ = entry_->branch;
      level_++;
    }
  }

  std::string_view key_;
  Path path_;
  Branch* branch_;
  std::size_t level_ = 0;
  Node* entry_ = nullptr;
};

}  // namespace

Store::Store() {
  Mutator mutator;
  top_ = make<Branch>();
}

std::optional<std::string> Store::get(std::string_view key) const {
  Mutator mutator;
  const Cursor cursor(top_.get(), key);
  if (!cursor.found()) return std::nullopt;
  Text* text = cursor.entry()->value;
  std::string value(view(text));
  keep_alive(text);
  return value;
}

bool Store::put(std::string_view key, std::string_view value) {
  Mutator mutator;
  Node* entry = make<Node>();
  entry->key = make_text(key);
  entry->value = make_text(value);
  for (Cursor cursor(top_.get(), key);;) {
    if (cursor.entry() && !cursor.found()) {
      cursor.split();
    } else if (cursor.swap(entry)) {
      return !cursor.entry();
    }
  }
}

bool Store::erase(std::string_view key) {
  Mutator mutator;
  for (Cursor cursor(top_.get(), key); cursor.found();) {
    if (cursor.swap(nullptr)) return true;
  }
  return false;
}

}  // namespace harrow::kv
