add_library(terrace_options INTERFACE)
target_include_directories(terrace_options INTERFACE ${PROJECT_SOURCE_DIR}/src)
# Contraction is off everywhere: a fused multiply-add is written out where the arithmetic has one.
target_compile_options(terrace_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off;$<$<BOOL:${TERRACE_WERROR}>:-Werror>>")
if(CMAKE_UNITY_BUILD)
  # GCC takes a source file that is included for a header, in which a type of no linkage would be a mistake.
  target_compile_options(terrace_options INTERFACE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/Precompiled.cmake)
terrace_precompile(terrace_headers)
terrace_precompile(terrace_light_headers)
target_compile_options(terrace_light_headers PRIVATE -O1)

# terrace_layer(NAME LIBRARY...) builds the current folder's sources as the library terrace_NAME.
function(terrace_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(terrace_${name} STATIC ${sources})
  target_link_libraries(terrace_${name} PUBLIC terrace_options ${ARGN})
  target_precompile_headers(terrace_${name} REUSE_FROM terrace_headers)
endfunction()

# terrace_optimise_lightly(TARGET) is for a layer that is slow to optimise and takes little of the time.
function(terrace_optimise_lightly target)
  target_compile_options(${target} PRIVATE -O1)
  set_target_properties(${target} PROPERTIES PRECOMPILE_HEADERS_REUSE_FROM terrace_light_headers)
endfunction()
