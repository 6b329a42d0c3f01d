// The one place where the core is compiled for .NET's objects.
#include "core/phases/typed.hpp"
#include "server/dotnet/model.hpp"

namespace harrow::dotnet {

core::Model describe_model() noexcept { return core::describe_model<Model>(); }

}  // namespace harrow::dotnet
