find_program(CMAKE_CUDA_COMPILER nvcc PATHS /usr/local/cuda/bin)
if(CMAKE_CUDA_COMPILER)
  set(has_nvcc ON)
endif()
option(TERRACE_CUDA "Build the CUDA back end" ${has_nvcc})
option(TERRACE_HIP "Build the HIP back end" OFF)
option(TERRACE_SIM "Build the GPU simulator" ${TERRACE_TESTS})

file(GLOB sources CONFIGURE_DEPENDS *.cpp operations/*.cpp tiers/*.cpp)
add_library(terrace_gpu STATIC ${sources} runtime/amd_chips.cpp runtime/counting.cpp)
target_link_libraries(terrace_gpu PUBLIC terrace_options terrace_ops)
target_precompile_headers(terrace_gpu REUSE_FROM terrace_headers)
set_source_files_properties(open.cpp PROPERTIES COMPILE_DEFINITIONS
  "TERRACE_CUDA=$<BOOL:${TERRACE_CUDA}>;TERRACE_HIP=$<BOOL:${TERRACE_HIP}>;TERRACE_SIM=$<BOOL:${TERRACE_SIM}>")
# A launch names the arguments that it uses, and the others are zero.
target_compile_options(terrace_gpu PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers>")

if(TERRACE_CUDA)
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    include(${PROJECT_SOURCE_DIR}/cmake/CudaArchitectures.cmake)
  endif()
  enable_language(CUDA)
  # CMake knows this flag only from 3.25.2 on.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  find_package(CUDAToolkit REQUIRED)
  set_target_properties(terrace_gpu PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
  file(GLOB cuda_kernels CONFIGURE_DEPENDS runtime/*.cu)
  target_sources(terrace_gpu PRIVATE runtime/cuda.cpp ${cuda_kernels})
  target_compile_options(terrace_gpu PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;--threads=0>"
    "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${TERRACE_WERROR}>>:-Werror=all-warnings>")
  # The static runtime loads the driver only when asked for a card, so the program starts without one.
  target_link_libraries(terrace_gpu PRIVATE CUDA::cudart_static)
endif()

if(TERRACE_HIP)
  if(NOT CMAKE_HIP_ARCHITECTURES)
    include(${PROJECT_SOURCE_DIR}/cmake/HipArchitectures.cmake)
  endif()
  # Enabling a language overwrites this for C++ too.
  set(header_extension ${CMAKE_PCH_EXTENSION})
  enable_language(HIP)
  set(CMAKE_PCH_EXTENSION ${header_extension})
  add_library(terrace_hip_kernels OBJECT runtime/hip_kernels.hip runtime/hip_matrix_kernels.hip)
  set_target_properties(terrace_hip_kernels PROPERTIES HIP_STANDARD 20 POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(terrace_hip_kernels PRIVATE terrace_options)
  target_compile_options(terrace_hip_kernels PRIVATE
    -ffp-contract=off -fno-strict-aliasing $<$<BOOL:${TERRACE_WERROR}>:-Werror>)

  # To the rest of the program the kernels are plain objects, so it is linked as it is without them.
  list(TRANSFORM CMAKE_HIP_ARCHITECTURES REPLACE ":.*" "" OUTPUT_VARIABLE hip_targets)
  list(JOIN hip_targets "," hip_targets)
  target_sources(terrace_gpu PRIVATE runtime/hip.cpp $<TARGET_OBJECTS:terrace_hip_kernels>)
  set_source_files_properties(runtime/hip.cpp PROPERTIES
    COMPILE_DEFINITIONS "__HIP_PLATFORM_AMD__;TERRACE_HIP_TARGETS=\"${hip_targets}\""
    INCLUDE_DIRECTORIES ${CMAKE_HIP_COMPILER_ROCM_ROOT}/include)
  find_library(HIP_RUNTIME_LIBRARY amdhip64 HINTS ${CMAKE_HIP_COMPILER_ROCM_ROOT}/lib REQUIRED)
  target_link_libraries(terrace_gpu PRIVATE ${HIP_RUNTIME_LIBRARY})
endif()

if(TERRACE_SIM)
  find_package(Boost REQUIRED COMPONENTS context)
  target_sources(terrace_gpu PRIVATE lanes/fibers.cpp lanes/wmma_model.cpp runtime/sim.cpp)
  include(${PROJECT_SOURCE_DIR}/cmake/SimulatedChips.cmake)
  set_source_files_properties(lanes/wmma_model.cpp PROPERTIES
    COMPILE_OPTIONS "-O3;${TERRACE_SIM_FLAGS}" SKIP_PRECOMPILE_HEADERS ON)
  terrace_add_simulated_chips(terrace_gpu)
  target_link_libraries(terrace_gpu PRIVATE Boost::context)
endif()
