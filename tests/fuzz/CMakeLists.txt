option(TERRACE_FUZZ "Build everything under ASan and UBSan, and each NAME_fuzz.cpp with libFuzzer (needs Clang)" OFF)
set(TERRACE_FUZZ_LEVEL 1 CACHE STRING "How far the fuzzers are optimised")

if(TERRACE_FUZZ)
  target_compile_options(terrace_options INTERFACE
    -O${TERRACE_FUZZ_LEVEL} -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  target_compile_definitions(terrace_options INTERFACE _GLIBCXX_ASSERTIONS)
  target_link_options(terrace_options INTERFACE -fsanitize=address,undefined)
endif()

add_custom_target(fuzzers)
file(GLOB sources CONFIGURE_DEPENDS *_fuzz.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  if(TERRACE_FUZZ)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    # Not built, but listed in compile_commands.json for clang-tidy and editors.
    add_library(${name} OBJECT EXCLUDE_FROM_ALL ${source})
  endif()
  target_link_libraries(${name} PRIVATE terrace_format $<TARGET_NAME_IF_EXISTS:terrace_text>)
  add_dependencies(fuzzers ${name})
endforeach()

# The server's library would bring in every back end.
if(TERRACE_FUZZ)
  set(sources dialects/anthropic dialects/completions dialects/openai dialects/responses history job json reply_builder
    served_model ../engine/logit_row ../engine/request ../engine/sampler)
  list(TRANSFORM sources REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/server/\\0.cpp")
  target_sources(request_fuzz PRIVATE ${sources})
endif()
