add_executable(harrow-simulate main.cpp)
target_link_libraries(harrow-simulate PRIVATE harrow harrow_internal)
