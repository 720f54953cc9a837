find_package(CLI11 REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(terrace ${sources})
target_link_libraries(terrace PRIVATE terrace_contract terrace_server terrace_tune CLI11::CLI11)
target_precompile_headers(terrace REUSE_FROM terrace_headers)
set_target_properties(terrace PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(arguments.cpp selftest.cpp PROPERTIES
  COMPILE_DEFINITIONS TERRACE_VERSION="${PROJECT_VERSION}")
