# terrace_embed_web_page(TARGET) defines `web_files()` of src/server/web_page.h: this folder, and the libraries that the
# system packages. The assembler copies each file in, so the compiler sees none of their bytes.
function(terrace_embed_web_page target)
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(files ${folder}/index.html)
  set(routes /)

  file(GLOB_RECURSE names RELATIVE ${folder} CONFIGURE_DEPENDS ${folder}/*.js ${folder}/*.css ${folder}/*.svg)
  foreach(name ${names})
    list(APPEND files ${folder}/${name})
    list(APPEND routes /web/${name})
  endforeach()

  set(libraries marked dompurify highlight katex)
  set(packages libjs-marked node-dompurify libjs-highlight.js libjs-katex)
  set(places javascript/marked/marked.min.js nodejs/dompurify/dist/purify.min.js
    javascript/highlight.js/highlight.min.js javascript/katex/katex.min.js)
  foreach(library package place IN ZIP_LISTS libraries packages places)
    string(TOUPPER TERRACE_${library}_JS setting)
    set(${setting} /usr/share/${place} CACHE FILEPATH "The script of ${package}, for the web page")
    if(NOT EXISTS ${${setting}})
      message(FATAL_ERROR "The web page needs ${${setting}}. Install ${package}, or set ${setting}.")
    endif()
    list(APPEND files ${${setting}})
    list(APPEND routes /web/libraries/${library}.js)
  endforeach()

  set(type.html "text/html; charset=utf-8")
  set(type.css "text/css; charset=utf-8")
  set(type.js "text/javascript; charset=utf-8")
  set(type.svg "image/svg+xml")
  set(assembly "")
  set(declarations "")
  set(entries "")
  foreach(file route IN ZIP_LISTS files routes)
    cmake_path(GET file EXTENSION LAST_ONLY extension)
    string(MAKE_C_IDENTIFIER terrace_file${route} label)
    # A compiler cache does not read the file, so the source has to change with it.
    file(SHA1 ${file} digest)
    string(APPEND assembly "${label}: .incbin \"${file}\" /* ${digest} */\n${label}_end:\n")
    string(APPEND declarations "extern \"C\" [[gnu::visibility(\"hidden\")]] const char ${label}[], ${label}_end[];\n")
    string(APPEND entries "      {\"${route}\", \"${type${extension}}\", {${label}, ${label}_end}},\n")
  endforeach()

  set(source ${PROJECT_BINARY_DIR}/web/web_files.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "server/web_page.h"

asm(R"files(.pushsection .rodata
@assembly@.popsection)files");

@declarations@
std::span<const terrace::server::WebFile> terrace::server::web_files() {
  static const WebFile files[] = {
@entries@  };
  return files;
}
]])
  target_sources(${target} PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
endfunction()
