// The runtime's handle manager and its one store, over the core's table. The runtime reads a handle's target directly.
#include "server/dotnet/host.hpp"

namespace harrow::dotnet {
namespace {

using core::Handle;
using core::HandleKind;

// By the runtime's numbers. The gaps are kinds that are obsolete, or serve Java interop.
constexpr std::array<std::optional<HandleKind>, 11> kinds{
    HandleKind::short_weak, HandleKind::long_weak, HandleKind::strong,       HandleKind::pinned,
    std::nullopt,           HandleKind::counted,   HandleKind::dependent,    std::nullopt,
    std::nullopt,           std::nullopt,          HandleKind::weak_interior};

constinit Exported manager;
constinit Exported store;

Handle* create(Address target, std::uint32_t kind, Address extra = 0) noexcept {
  if (kind >= kinds.size() || !kinds[kind]) join::fatal("handles of kind %u are not supported", kind);
  return handle_table.create(*kinds[kind], target, extra);
}

// Null can be stored in a pause, when the table must not be told.
void set(Handle* handle, std::atomic<Address>& word, Address reference) noexcept {
  word.store(reference, std::memory_order_release);  // Release: readers follow it to the object.
  if (reference) handle_table.stored(handle);
}

Address compare_exchange(Handle* handle, Address reference, Address expected) noexcept {
  if (handle->target.compare_exchange_strong(expected, reference) && reference) handle_table.stored(handle);
  return expected;
}

void open_store() noexcept {
  store.open("handle store");
  store.ignore(0);
  store.define(1, [](void*, Handle* handle) { return handle != nullptr; });
  store.define(2, [](void*, Address target, std::uint32_t kind) { return create(target, kind); });
  store.define(3, [](void*, Address target, std::uint32_t kind, int /*heap*/) { return create(target, kind); });
  store.define(4, [](void*, Address target, std::uint32_t kind, Address extra) { return create(target, kind, extra); });
  store.define(
      5, [](void*, Address key, Address value) { return handle_table.create(HandleKind::dependent, key, value); });
}

}  // namespace

Exported& open_handle_manager() noexcept {
  open_store();
  manager.open("handle manager");
  manager.define(0, [] { return true; });  // Start.
  manager.ignore(1);                       // Shut down.
  manager.define(2, [] { return &store; });
  manager.define(5, [](void*, Address target, std::uint32_t kind) { return create(target, kind); });
  manager.define(6, [](void*, Handle* original) {
    return handle_table.create(core::HandleTable::kind(original), original->target.load());
  });
  for (const int destroy : {7, 8}) manager.define(destroy, [](void*, Handle* handle) { handle_table.destroy(handle); });
  manager.define(9, [](void*, Handle* handle, int /*kind*/, Address extra) { handle->extra.store(extra); });
  for (const int get_extra : {10, 14})
    manager.define(get_extra, [](void*, Handle* handle) { return handle->extra.load(); });
  manager.define(11, [](void*, Handle* handle, Address target) { set(handle, handle->target, target); });
  manager.define(12, [](void*, Handle* handle, Address target) { return compare_exchange(handle, target, 0) == 0; });
  manager.define(13, [](void*, Handle* handle, Address value) { set(handle, handle->extra, value); });
  manager.define(15, [](void*, Handle* handle, Address target, Address expected) {
    return compare_exchange(handle, target, expected);
  });
  manager.define(16, [](void*, Handle* handle) {
    return static_cast<int>(std::find(kinds.begin(), kinds.end(), core::HandleTable::kind(handle)) - kinds.begin());
  });
  manager.define(17, [](void*, Clr::WeakFunction visit, void* first, void* second) {
    handle_table.each(HandleKind::counted, [&](Handle& handle, Address) {
      visit(core::at<Address>(core::address_of(&handle.target)), nullptr, first, second);
    });
  });
  return manager;
}

}  // namespace harrow::dotnet
