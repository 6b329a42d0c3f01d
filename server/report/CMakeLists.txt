find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(harrow-report analysis.cpp findings.cpp html.cpp json.cpp main.cpp reader.cpp tables.cpp text.cpp)
target_include_directories(harrow-report PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(harrow-report PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json spdlog::spdlog)
if(PROJECT_IS_TOP_LEVEL)
  install(TARGETS harrow-report)
endif()
# All but the reading runs once, and compiles several times faster unoptimised.
set_source_files_properties(findings.cpp html.cpp json.cpp main.cpp tables.cpp text.cpp PROPERTIES COMPILE_OPTIONS -O0)
