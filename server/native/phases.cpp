// The one place where the core is compiled for native objects.
#include "core/phases/typed.hpp"
#include "server/native/host.hpp"
#include "server/native/model.hpp"

namespace harrow::native {

core::Model describe_model() noexcept { return core::describe_model<Model>(); }

}  // namespace harrow::native
