# Gives harrow::harrow, the static library, and harrow::shared.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(spdlog)
find_dependency(PkgConfig)

if(NOT TARGET PkgConfig::hwloc)
  pkg_check_modules(hwloc QUIET IMPORTED_TARGET hwloc)
  if(NOT hwloc_FOUND)
    set(harrow_FOUND FALSE)
    set(harrow_NOT_FOUND_MESSAGE "Harrow needs hwloc, which pkg-config does not find. Debian has it in libhwloc-dev.")
    return()
  endif()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/harrow-targets.cmake)
