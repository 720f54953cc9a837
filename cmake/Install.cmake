# `cmake --install`: the program with its service and manual, and as the component `development` the library.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(packaging ${PROJECT_SOURCE_DIR}/packaging)

# libterrace.a holds the objects of every layer below the commands, so nothing is compiled twice.
add_library(terrace_bundle STATIC)
set_target_properties(terrace_bundle PROPERTIES OUTPUT_NAME terrace EXPORT_NAME terrace LINKER_LANGUAGE CXX)
target_compile_features(terrace_bundle INTERFACE cxx_std_20)
foreach(layer ${TERRACE_LAYERS})
  get_directory_property(targets DIRECTORY src/${layer} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type MATCHES "STATIC|OBJECT" AND NOT layer STREQUAL cli)
      target_sources(terrace_bundle PRIVATE $<TARGET_OBJECTS:${target}>)
    endif()
  endforeach()
endforeach()
add_dependencies(terrace_bundle terrace_library)
# A folder in which only the program was built can still be installed.
add_dependencies(terrace terrace_bundle)

# The loader does not search ROCm's folder. A path that installing has to rewrite would be padded with an empty entry,
# which stands for the working directory.
set_target_properties(terrace PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS terrace COMPONENT program)
install(FILES ${packaging}/terrace.service DESTINATION lib/systemd/system COMPONENT program)
install(FILES README.md LICENSE TYPE DOC COMPONENT program)
install(DIRECTORY docs examples TYPE DOC COMPONENT program)

install(TARGETS terrace_bundle EXPORT TerraceTargets COMPONENT development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/terrace TYPE INCLUDE COMPONENT development)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Terrace)
install(EXPORT TerraceTargets NAMESPACE Terrace:: DESTINATION ${package_folder} COMPONENT development)
get_directory_property(cuda_version DIRECTORY src/backend/gpu DEFINITION CUDAToolkit_VERSION_MAJOR)
configure_file(cmake/TerraceConfig.cmake.in TerraceConfig.cmake @ONLY)
write_basic_package_version_file(TerraceConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/TerraceConfig.cmake ${PROJECT_BINARY_DIR}/TerraceConfigVersion.cmake
  DESTINATION ${package_folder} COMPONENT development)

include(cmake/Notices.cmake)
terrace_write_notices(${PROJECT_BINARY_DIR}/copyright)
install(FILES ${PROJECT_BINARY_DIR}/copyright TYPE DOC COMPONENT program)
install(FILES ${PROJECT_BINARY_DIR}/copyright DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/libterrace-dev
  COMPONENT development)
