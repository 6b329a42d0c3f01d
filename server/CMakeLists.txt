# Everything that does not depend on a host, and the native host.
harrow_objects(harrow_collector_objects ../affinity ../join ../core collector events policy settings)
harrow_objects(harrow_native_objects native)

add_library(harrow STATIC $<TARGET_OBJECTS:harrow_collector_objects> $<TARGET_OBJECTS:harrow_native_objects>)
add_library(harrow::harrow ALIAS harrow)
target_include_directories(harrow PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(harrow PUBLIC cxx_std_20)
target_link_libraries(harrow PUBLIC Threads::Threads PRIVATE PkgConfig::hwloc spdlog::spdlog)

if(HARROW_BUILD_TOOLS)
  add_subdirectory(examples)
endif()
