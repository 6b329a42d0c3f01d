// Code that must not compile. check.sh looks for each marked line, and its words, in the compiler's errors.
#include <harrow/harrow.hpp>
#include <string>
#include <vector>

using harrow::make;
using harrow::make_array;
using harrow::Ref;

struct Base {
  void trace(auto&) {}
  int word = 0;
};
struct Other {
  int word = 0;
};
struct Untraced {};
struct Inherits : Base {};
struct Second : Other, Base {};
struct Virtual : virtual Base {};
struct AddsVtable : Base {
  virtual void run() {}
};
struct TracesVector {
  std::vector<Ref<Base>> items;
  void trace(auto& visit) { visit(items); }
};
struct HidesRef {
  Ref<Base> item;
};
struct Finalized {
  void finalize() {}
};
struct alignas(8192) Overaligned {
  void trace(auto&) {}
};

auto* untraced = make<Untraced>();                // Refused: declares its own public
auto* inherits = make<Inherits>();                // Refused: an inherited one does not count
auto* traces_vector = make<TracesVector>();       // Refused: visit takes Ref, AtomicRef and WeakRef
auto* hides_ref = make_array<HidesRef>(1);        // Refused: members that declare their own trace
auto* pointer = make<Base*>();                    // Refused: use a struct with a Ref
auto* pointers = make_array<Base*>(1);            // Refused: not traced; use an array of Refs
auto* strings = make_array<std::string>(1);       // Refused: array elements have no destructor
auto* finalized = make_array<Finalized>(1);       // Refused: array elements have no finalizer
auto* overaligned = make<Overaligned>();          // Refused: the alignment is over 4,096 bytes
Ref<Base> second(Second* it) { return it; }       // Refused: make it the first base
Ref<Base> shared(Virtual* it) { return it; }      // Refused: not virtual
Ref<Base> shifted(AddsVtable* it) { return it; }  // Refused: polymorphic if the derived class is
void drop(Ref<Base> it) { delete it; }            // Refused: delete
