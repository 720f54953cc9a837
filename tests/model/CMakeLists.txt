terrace_tests(model terrace_model terrace_reference)

add_executable(draft_probe draft_probe.cpp)
target_link_libraries(draft_probe PRIVATE terrace_model terrace_contract)
target_compile_options(draft_probe PRIVATE -O0)

add_executable(disk_speed disk_speed.cpp)
target_link_libraries(disk_speed PRIVATE terrace_model terrace_memory)
