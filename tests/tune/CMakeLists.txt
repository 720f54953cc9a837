terrace_tests(tune terrace_tune terrace_contract)
target_compile_definitions(tune_tests PRIVATE TERRACE_SIM=$<BOOL:${TERRACE_SIM}>)
