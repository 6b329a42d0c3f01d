// Checks that a program and a plugin, each with its own copy of the library, have one runtime at a time.
#include <dlfcn.h>

#include <cstdio>
#include <harrow/harrow.hpp>
#include <stdexcept>

namespace {

int fail(const char* why) {
  std::fprintf(stderr, "%s\n", why);
  return 1;
}

bool is_refused_a_runtime() {
  try {
    const harrow::Runtime runtime;
    return false;
  } catch (const std::logic_error&) {
    return true;
  }
}

}  // namespace

int main(int argc, char** argv) {
  void* plugin = argc == 2 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  if (!plugin) return fail(argc == 2 ? dlerror() : "name the plugin");
  const auto library = reinterpret_cast<const void* (*)()>(dlsym(plugin, "plugin_library"));
  const auto run = reinterpret_cast<bool (*)(bool (*)())>(dlsym(plugin, "plugin_run"));
  if (library() == &harrow_abi1_heap) return fail("the plugin shares the program's library");
  {
    const harrow::Runtime runtime;
    if (run([] { return true; })) return fail("the plugin started a runtime beside the program's");
  }
  if (!run(is_refused_a_runtime)) return fail("the plugin's runtime did not follow the program's, or was not alone");
  return is_refused_a_runtime() ? fail("the program's runtime could not follow the plugin's") : 0;
}
