// Checks a finished background mark against a trace of the stopped world that shares nothing with it but the roots.
#pragma once

#include <cinttypes>

#include "core/phases/roots.hpp"

namespace harrow::core {

template <ObjectModel Model>
class MarkChecker {
 public:
  static void check(Core& core) noexcept {
    MarkChecker checker(core.arena);
    RootFinder<Model, MarkChecker> finder(core.arena, checker);
    core.host.begin_background_roots(false);
    core.host.scan_roots(core.gang.leader_seat(), finder);
    for (const HandleKind kind : {HandleKind::strong, HandleKind::pinned}) {
      core.handles.each(kind, [&](Handle&, Address target) { checker.reach(target); });
    }
    while (!checker.pending_.empty()) {
      const Address cell = checker.pending_.pop();
      Model::visit(cell, O::header(cell), checker);
    }
  }

  // What the model and the finder of roots report to.

  void strong(Slot slot) noexcept { reach(Model::load(slot)); }
  void weak(Slot /*slot*/) noexcept {}
  void hidden(Address /*cell*/, Address reference) noexcept { reach(reference); }
  [[nodiscard]] bool wants(Address address) const noexcept { return tables_.contains(address); }
  void root(Slot /*slot*/, Address reference, std::size_t /*offset*/) noexcept { reach(reference); }
  void pin(Address cell) noexcept { reach(O::reference(cell)); }

 private:
  using O = Objects<Model>;

  explicit MarkChecker(const Tables& tables) noexcept : tables_(tables) {
    if (!pages_.resize(tables.bytes / 64)) join::fatal("no address space to check a background mark");
    seen_ = {pages_.data(), tables.base};
  }

  void reach(Address reference) noexcept {
    const Address cell = O::cell(reference);
    if (!tables_.contains(reference) || !seen_.claim(cell, word_bytes, true)) return;
    pending_.push(cell);
    const Fate fate = tables_.region(cell).space == Space::large ? Fate::large : Fate::marked;
    if (!tables_.is_old(cell) || Claims<Model>::is_marked(tables_, cell, fate)) return;
    const std::string_view type = Model::type_name(O::header(cell));
    join::fatal("heap verification failed: background marking missed the live %.*s at %#" PRIxPTR,
                static_cast<int>(type.size()), type.data(), reference);
  }

  const Tables& tables_;
  join::Pages pages_;
  Bitmap seen_;
  join::Buffer<Address> pending_;
};

}  // namespace harrow::core
