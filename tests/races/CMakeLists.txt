# The code that threads share, under ThreadSanitizer. It must see every access, so this program compiles its own copy.
option(TERRACE_RACES "Build the tests that run under ThreadSanitizer" OFF)
if(NOT TERRACE_RACES)
  return()
endif()

find_package(fmt REQUIRED)
terrace_tests(races terrace_options fmt::fmt PkgConfig::URING)
set(sources base/error.cpp base/thread_pool.cpp backend/gpu/runtime/counting.cpp backend/gpu/tiers/listener.cpp
  backend/gpu/tiers/mailbox.cpp backend/gpu/tiers/store_guesses.cpp base/direct_file.cpp base/file.cpp
  base/read_engine.cpp base/read_queue.cpp memory/expert_store.cpp memory/speed_trial.cpp memory/store_ranking.cpp
  memory/store_memory.cpp memory/store_slots.cpp memory/store_wishes.cpp memory/stored_experts.cpp
  model/ngram_reader.cpp model/ngram_table.cpp model/row_cache.cpp)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/)
target_sources(races_tests PRIVATE ${sources} ../base/thread_pool_test.cpp ../memory/expert_store_test.cpp
  ../model/ngram_reader_test.cpp)
target_compile_options(races_tests PRIVATE -fsanitize=thread -g1 -Wno-missing-field-initializers)
target_link_options(races_tests PRIVATE -fsanitize=thread)
# The precompiled headers were built without it, and tools should read the ordinary build of these files.
set_target_properties(races_tests PROPERTIES DISABLE_PRECOMPILE_HEADERS ON EXPORT_COMPILE_COMMANDS OFF)
