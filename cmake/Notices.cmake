# terrace_write_notices(FILE) gathers Terrace's licence, and the notices of the other code that is inside its program.
function(terrace_write_notices output)
  file(READ ${PROJECT_SOURCE_DIR}/LICENSE text)
  macro(add_notice title notice)
    string(APPEND text "\n\n======== ${title} ========\n\n${${notice}}")
  endmacro()

  file(READ ${PROJECT_SOURCE_DIR}/src/format/codebooks.cpp codebooks LIMIT 2048)
  string(REGEX MATCH "MIT License(\n//[^\n]*)*\n" codebooks "${codebooks}")
  string(REGEX REPLACE "\n// ?" "\n" codebooks "${codebooks}")
  add_notice("The IQ codebooks, from the gguf package" codebooks)

  # Boost and {fmt} ask for no notice in a binary. Debian and Ubuntu keep the others' beside their packages.
  set(titles "CLI11 (BSD-3-Clause)" "JSON for Modern C++ (MIT)" "marked (MIT)" "DOMPurify (Apache-2.0 or MPL-2.0)"
    "highlight.js (BSD-3-Clause)" "KaTeX (MIT)")
  set(packages libcli11-dev nlohmann-json3-dev libjs-marked node-dompurify libjs-highlight.js libjs-katex)
  foreach(title package IN ZIP_LISTS titles packages)
    set(notice "This system has no copy of its notice. Add one before passing this build on.\n")
    if(EXISTS /usr/share/doc/${package}/copyright)
      file(READ /usr/share/doc/${package}/copyright notice)
    endif()
    add_notice("${title}" notice)
  endforeach()

  if(TERRACE_CUDA)
    set(notice "Copyright NVIDIA Corporation. It is linked statically, under https://docs.nvidia.com/cuda/eula/.\n")
    add_notice("The CUDA runtime" notice)
  endif()
  file(WRITE ${output} "${text}")
endfunction()
