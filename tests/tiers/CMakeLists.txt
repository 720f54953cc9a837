if(TERRACE_SIM)
  terrace_tests(tiers terrace_contract terrace_memory)
  target_compile_options(tiers_tests PRIVATE -Wno-missing-field-initializers)
endif()
