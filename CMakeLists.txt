cmake_minimum_required(VERSION 3.25)
project(terrace VERSION 0.1.0 LANGUAGES CXX)

option(TERRACE_TESTS "Build the tests" OFF)
option(TERRACE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Layers.cmake)

# Each folder uses only those before it, which tests/layout checks.
set(TERRACE_LAYERS base format text ops backend/reference backend/cpu backend/gpu contract memory model engine tune
  server library cli)
foreach(layer ${TERRACE_LAYERS})
  add_subdirectory(src/${layer})
endforeach()

include(cmake/Install.cmake)
include(cmake/Package.cmake)

if(TERRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
