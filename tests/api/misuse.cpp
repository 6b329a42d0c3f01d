// Breaks one rule of the API, chosen by number, in a checked build. With no argument, lists what each failure says.
#include <array>
#include <cstdio>
#include <harrow/harrow.hpp>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace harrow;

struct Link {
  Ref<Link> next;
  std::int64_t first = -1;
  std::int64_t second = -1;
  void trace(auto& visit) { visit(next); }
};

struct Follower {
  Ref<Link> link = make<Link>();
  ~Follower() { link->first = 0; }
  void trace(auto& visit) { visit(link); }
};

struct Fickle {
  Ref<Link> link;
  void trace(auto& visit) {
    if (link) visit(link);
  }
};

struct Front {
  std::int64_t word = -1;
};
struct Abstract : Front {
  virtual void run() = 0;
};
struct Concrete : Abstract {
  void run() override {}
  void trace(auto&) {}
};

template <class Action>
void in_blocking(Action action) {
  const Mutator mutator;
  Link* link = make<Link>();
  const Blocking blocking;
  action(link);
}

template <class Action>
void in_mutator(Action action) {
  const Mutator mutator;
  action(make<Link>());
}

Root<Link> root() {
  const Mutator mutator;
  return make<Link>();
}

struct Misuse {
  const char* failure;
  void (*commit)();
};

const std::array misuses{
    Misuse{"allocating needs a Mutator", [] { keep_alive(make<Link>()); }},
    Misuse{"allocating needs a Mutator, outside Blocking",
           [] { in_blocking([](Link*) { keep_alive(make<Link>()); }); }},
    Misuse{"storing a reference needs a Mutator", [] { in_blocking([](Link* link) { link->next = link; }); }},
    Misuse{"following a reference needs a Mutator", [] { in_blocking([](Link* link) { link->next->first = 0; }); }},
    Misuse{"giving a handle a target needs a Mutator",
           [] { in_blocking([](Link* link) { Root<Link>().reset(link); }); }},
    Misuse{"reading a handle needs a Mutator", [] { root()->first = 0; }},
    Misuse{"an array index is out of range", [] { in_mutator([](Link*) { (*make_array<int>(3))[3] = 0; }); }},
    Misuse{"a Ref lives in a collected object or on a stack",
           [] { in_mutator([](Link* link) { std::vector<Ref<Link>>().emplace_back(link); }); }},
    Misuse{"a reference needs the start of a collected object",
           [] { in_mutator([](Link* link) { keep_alive(Ref<std::int64_t>(&link->second).get()); }); }},
    Misuse{"a handle needs the start of a collected object",
           [] { in_mutator([](Link* link) { Root<std::int64_t>().reset(&link->second); }); }},
    Misuse{"identity_hash needs the start of a collected object",
           [] { in_mutator([](Link* link) { identity_hash(&link->second); }); }},
    Misuse{"needs that base at the start of the object",
           [] { in_mutator([](Link*) { Root<Front>().reset(static_cast<Abstract*>(make<Concrete>())); }); }},
    Misuse{"trace names the same fields",
           [] {
             in_mutator([](Link* link) {
               keep_alive(make<Fickle>());
               keep_alive(make<Fickle>(link));
             });
           }},
    Misuse{"a destructor does not follow", [] { in_mutator([](Link*) { keep_alive(make<Follower>()); }); }},
    Misuse{"a Mutator must end on its own thread",
           [] {
             std::optional<Mutator> mutator(std::in_place);
             std::thread([&] { mutator.reset(); }).join();
           }},
    Misuse{"Blocking must end on its own thread",
           [] {
             const Mutator mutator;
             std::optional<Blocking> blocking(std::in_place);
             std::thread([&] { blocking.reset(); }).join();
           }},
};

}  // namespace

int main(int argc, char** argv) {
  if (argc == 1) {
    for (const Misuse& misuse : misuses) std::puts(misuse.failure);
    return 0;
  }
  const Runtime runtime;
  misuses.at(std::stoul(argv[1])).commit();
}
