find_package(CLI11 REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)

add_executable(harrow-kv kv/main.cpp kv/service.cpp kv/store.cpp kv/summary.cpp)
target_include_directories(harrow-kv PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(harrow-kv PRIVATE harrow::harrow CLI11::CLI11 PkgConfig::httplib)

add_executable(harrow-lisp lisp/eval.c lisp/machine.c lisp/main.c lisp/primitives.c lisp/read.c lisp/threads.c)
target_link_libraries(harrow-lisp PRIVATE harrow::harrow)
