// The first program of docs/embedding.md, as it stands there.
// clang-format off
#include <harrow/harrow.hpp>

struct Node {
  harrow::Ref<Node> next;                         // a traced field; assigning runs the write barrier
  harrow::Ref<harrow::Array<std::byte>> payload;
  std::int64_t key = 0;
  void trace(auto& visit) { visit(next, payload); }
};

int main() {
  harrow::Runtime runtime;                        // reads HARROW_*, starts the GC threads
  harrow::Mutator mutator;                        // this thread may touch the heap while it lives

  Node* node = harrow::make<Node>();              // locals are plain pointers
  node->payload = harrow::make_array<std::byte>(256);
  (*node->payload)[node->payload->size() - 1] = std::byte{1};
  auto* table = harrow::make_array<harrow::Ref<Node>>(1024);
  (*table)[0] = node;
  Node* same = (*table)[0];                       // a Ref converts to a pointer

  harrow::Root<Node> kept{same};                  // a reference from outside the heap and the stack
  {
    harrow::Blocking blocking;                    // a wait that does not touch the heap
  }
  harrow::collect();                              // full, blocking, compacting
  return kept->next == nullptr && kept.get() == node ? 0 : 1;
}
