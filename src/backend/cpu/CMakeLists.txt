file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(terrace_cpu STATIC ${sources})
target_link_libraries(terrace_cpu PUBLIC terrace_options terrace_ops)
target_precompile_headers(terrace_cpu REUSE_FROM terrace_headers)

# cpu_kernels(NAME FLAG...) compiles the kernels for one instruction set.
function(cpu_kernels name)
  add_library(terrace_cpu_${name} OBJECT kernels/table.cpp)
  target_link_libraries(terrace_cpu_${name} PRIVATE terrace_options)
  target_compile_definitions(terrace_cpu_${name} PRIVATE TERRACE_INSTRUCTION_SET=${name})
  target_compile_options(terrace_cpu_${name} PRIVATE -O2 ${ARGN})
  # A group's unpacked vectors must stay in registers, and GCC by default keeps only small structures there.
  target_compile_options(terrace_cpu_${name} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:--param=sra-max-scalarization-size-Ospeed=1024>)
  target_sources(terrace_cpu PRIVATE $<TARGET_OBJECTS:terrace_cpu_${name}>)
endfunction()

cpu_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  cpu_kernels(avx2 -mavx2 -mfma -mf16c -mtune=skylake)
  cpu_kernels(avxvnni -mavx2 -mavxvnni -mgfni -mfma -mf16c -mtune=skylake)
  # GCC 12 warns of the deliberately undefined operands in its own AVX-512 header.
  cpu_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mavx512vbmi -mgfni -mfma
    -mf16c -mtune=icelake-server -mprefer-vector-width=512
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
endif()
