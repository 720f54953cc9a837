terrace_tests(backend terrace_contract)
target_compile_definitions(backend_tests PRIVATE TERRACE_SIM=$<BOOL:${TERRACE_SIM}>)
target_compile_options(backend_tests PRIVATE -Wno-missing-field-initializers)

foreach(set avx2 avxvnni avx512)
  if(TARGET terrace_cpu_${set})
    add_test(NAME ${set}_isolation COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DSET=${set}
      -DOBJECT=$<TARGET_OBJECTS:terrace_cpu_${set}> -P ${CMAKE_CURRENT_SOURCE_DIR}/check_isolation.cmake)
  endif()
endforeach()

add_executable(product_probe EXCLUDE_FROM_ALL product_probe.cpp)
target_link_libraries(product_probe PRIVATE terrace_contract)
