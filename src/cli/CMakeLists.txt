find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(terrace ${sources})
target_link_libraries(terrace PRIVATE terrace_library CLI11::CLI11 PkgConfig::libedit)
target_precompile_headers(terrace REUSE_FROM terrace_headers)
set_target_properties(terrace PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(arguments.cpp selftest.cpp PROPERTIES
  COMPILE_DEFINITIONS TERRACE_VERSION="${PROJECT_VERSION}")
