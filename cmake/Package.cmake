# `cpack`: the Debian packages terrace and libterrace-dev.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Terrace authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference engine for large language models on one PC")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES [[/\.(git|venv|[a-z]+_cache)(/|$)]] /__pycache__/ "^${PROJECT_SOURCE_DIR}/build")
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME terrace)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION [[
Terrace spreads a model over the GPU and RAM. It chats in a terminal or a
browser, and serves OpenAI's and Anthropic's APIs.]])
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_DEPENDS ca-certificates)
file(GLOB CPACK_DEBIAN_PROGRAM_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/packaging/debian/*)
if(TERRACE_HIP AND HIP_RUNTIME_LIBRARY MATCHES "^/opt/")
  # AMD's own packages do not tell dpkg which libraries they hold.
  string(APPEND CPACK_DEBIAN_PROGRAM_PACKAGE_DEPENDS ", hip-runtime-amd")
endif()

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libterrace-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "This package has the static C++ library, its headers and its CMake package.")
set(needs libcurl4-openssl-dev libfmt-dev libpcre2-dev libssl-dev liburing-dev libutf8proc-dev pkg-config)
if(TERRACE_SIM)
  list(APPEND needs libboost-context-dev)
endif()
list(JOIN needs ", " CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS)

include(CPack)
