terrace_layer(library terrace_contract terrace_server terrace_tune)
terrace_optimise_lightly(terrace_library)
target_include_directories(terrace_library PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(terrace_library PRIVATE TERRACE_VERSION="${PROJECT_VERSION}")

# A self-test's verdict and a tuning table hold for as long as the kernels' sources and compilers stay the same.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ../backend/gpu/* ../contract/* ../format/blocks.h ../ops/*)
get_directory_property(cuda_version DIRECTORY ../backend/gpu DEFINITION CMAKE_CUDA_COMPILER_VERSION)
get_directory_property(hip_version DIRECTORY ../backend/gpu DEFINITION CMAKE_HIP_COMPILER_VERSION)
file(CONFIGURE OUTPUT kernel_inputs.cmake CONTENT [[
set(sources "${kernel_sources}")
set(compilers "${cuda_version} ${CMAKE_CUDA_ARCHITECTURES} ${hip_version} ${CMAKE_HIP_ARCHITECTURES}")
]])
set(script ${PROJECT_SOURCE_DIR}/cmake/KernelHash.cmake)
add_custom_command(OUTPUT kernel_hash.cpp COMMAND ${CMAKE_COMMAND} -P ${script}
  DEPENDS ${script} ${kernel_sources} ${CMAKE_CURRENT_BINARY_DIR}/kernel_inputs.cmake)
add_library(terrace_kernel_hash OBJECT kernel_hash.cpp)
set_target_properties(terrace_kernel_hash PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
target_sources(terrace_library PRIVATE $<TARGET_OBJECTS:terrace_kernel_hash>)
