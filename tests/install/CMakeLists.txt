# test_install.py runs this, with a model.
add_executable(library_tests library_test.cpp)
target_include_directories(library_tests PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(library_tests PRIVATE GTest::gmock_main terrace_library)
target_compile_options(library_tests PRIVATE -O0)
target_precompile_headers(library_tests REUSE_FROM terrace_test_headers)
