add_executable(harrow-footprint main.cpp)
target_link_libraries(harrow-footprint PRIVATE harrow::harrow harrow_bench_support CLI11::CLI11)
