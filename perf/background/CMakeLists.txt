add_executable(harrow-background main.cpp)
target_link_libraries(harrow-background PRIVATE harrow_bench_support harrow::harrow CLI11::CLI11)
