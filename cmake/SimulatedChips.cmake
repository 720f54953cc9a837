set(TERRACE_SIM_CHIPS sm_90 CACHE STRING "The chips to simulate: sm_90, and AMD targets such as gfx906 and gfx1201")

# The simulator runs where it is built, and without these flags each fused multiply-add is a library call.
include(CheckCXXSourceRuns)
check_cxx_source_runs([[int main() { return !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"); }]]
  TERRACE_HOST_HAS_AVX2)
set(TERRACE_SIM_FLAGS "$<$<BOOL:${TERRACE_HOST_HAS_AVX2}>:-mavx2;-mfma;-mf16c>" CACHE INTERNAL "")

# terrace_simulate(TARGET CHIP BUILD) makes TARGET's kernel headers those of CHIP, in namespaces named after BUILD.
function(terrace_simulate target chip build)
  target_compile_definitions(${target} PRIVATE lanes=lanes_${build} kernels=kernels_${build})
  if(chip MATCHES "^gfx([0-9]+)[0-9a-f][0-9a-f]$")
    target_compile_definitions(${target} PRIVATE TERRACE_SIMULATE_AMD __${chip}__ __GFX${CMAKE_MATCH_1}__)
  elseif(NOT chip STREQUAL sm_90)
    message(FATAL_ERROR "Cannot simulate '${chip}': expected sm_90 or an AMD target such as gfx1100")
  endif()
  set_target_properties(${target} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
  target_compile_options(${target} PRIVATE "${TERRACE_SIM_FLAGS}" -fno-strict-aliasing -Wno-missing-field-initializers
    -Wno-psabi)
endfunction()

# terrace_add_simulated_chips(LIBRARY) adds each chip's kernels, and lists them in sim_builds.inc for runtime/sim.cpp.
function(terrace_add_simulated_chips library)
  foreach(chip ${TERRACE_SIM_CHIPS})
    set(builds ${chip})
    if(chip MATCHES "^gfx1[12]")
      list(APPEND builds ${chip}_matrix)
    endif()
    foreach(build ${builds})
      add_library(terrace_sim_${build} OBJECT runtime/sim_kernels.cpp)
      target_link_libraries(terrace_sim_${build} PRIVATE terrace_options)
      terrace_simulate(terrace_sim_${build} ${chip} ${build})
      if(NOT build STREQUAL chip)
        target_compile_definitions(terrace_sim_${build} PRIVATE TERRACE_FLOAT_MATRICES)
      endif()
      target_sources(${library} PRIVATE $<TARGET_OBJECTS:terrace_sim_${build}>)
      string(APPEND listing "TERRACE_SIM_BUILD(${build})\n")
    endforeach()
  endforeach()
  file(CONFIGURE OUTPUT sim_builds.inc CONTENT "${listing}")
  target_include_directories(${library} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
