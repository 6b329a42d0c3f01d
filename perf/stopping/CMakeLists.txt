add_executable(harrow-stopping main.cpp)
target_link_libraries(harrow-stopping PRIVATE harrow::harrow)
