# A script that writes kernel_hash.cpp, from the `sources` and `compilers` that kernel_inputs.cmake sets.
include(${CMAKE_CURRENT_BINARY_DIR}/kernel_inputs.cmake)
set(hash "${compilers}")
foreach(source IN LISTS sources)
  file(SHA256 ${source} of_source)
  string(SHA256 hash "${hash}${of_source}")
endforeach()
string(SUBSTRING ${hash} 0 16 hash)
file(WRITE kernel_hash.cpp "namespace terrace {\nextern const char kKernelHash[] = \"${hash}\";\n}\n")
