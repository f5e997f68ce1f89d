# libFuzzer needs clang, and every library built with its instrumentation. So CTest first builds
# the project again, in tree/. In that tree this file defines the fuzzers; here, their runs.
if(CUPATCH_SANITIZE MATCHES fuzzer)
  add_custom_target(fuzzers)
  function(cupatch_fuzzer name)
    add_executable(${name}_fuzz ${name}_fuzz.c)
    target_link_libraries(${name}_fuzz PRIVATE ${ARGN})
    target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${name}_fuzz)
  endfunction()
else()
  find_program(CLANG_PROGRAM clang)
  if(NOT CLANG_PROGRAM)
    message(STATUS "clang was not found, so the fuzzers are not run")
    return()
  endif()

  set(tree ${CMAKE_CURRENT_BINARY_DIR}/tree)
  add_test(NAME fuzz_build
    COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${PROJECT_SOURCE_DIR} ${tree}
            --build-generator ${CMAKE_GENERATOR} --build-target fuzzers --build-noclean
            --build-options -DCMAKE_C_COMPILER=${CLANG_PROGRAM} -DCMAKE_BUILD_TYPE=Debug
            -DCMAKE_C_FLAGS=-O1 -DCUPATCH_SANITIZE=address,undefined,fuzzer-no-link)
  add_test(NAME fuzz_seeds
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/seeds.sh ${PROJECT_BINARY_DIR}
            ${CMAKE_CURRENT_BINARY_DIR}/corpus)
  set_tests_properties(fuzz_build fuzz_seeds PROPERTIES FIXTURES_SETUP fuzzers LABELS fuzz)

  # Runs NAME_fuzz.c from the seeds that seeds.sh puts in corpus/NAME. Findings are saved here.
  function(cupatch_fuzzer name)
    add_test(NAME fuzz_${name}
      COMMAND sh -c "exec \"$0\" -max_total_time=\${CUPATCH_FUZZ_SECONDS:-3} \"$@\""
              ${tree}/tests/fuzz/${name}_fuzz -timeout=10 -close_fd_mask=2
              -artifact_prefix=${name}- corpus/${name})
    set_tests_properties(fuzz_${name} PROPERTIES FIXTURES_REQUIRED fuzzers LABELS fuzz)
  endfunction()
endif()

cupatch_fuzzer(aarch64 cupatch_arch)
cupatch_fuzzer(cudart cupatch_cudart)
cupatch_fuzzer(elf cupatch_rewrite)
cupatch_fuzzer(manifest cupatch_format)
cupatch_fuzzer(object_file cupatch_stacks)
cupatch_fuzzer(trace cupatch_traces)
cupatch_fuzzer(device_image cupatch_cubin)
cupatch_fuzzer(recording cupatch_replayer)
cupatch_fuzzer(typed_text cupatch_cuda cupatch_format cupatch_settings)
cupatch_fuzzer(cfi cupatch_unwind)
cupatch_fuzzer(unpack cupatch_base -l:liblz4.a)
if(TARGET unpack_fuzz)
  target_sources(unpack_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/runtime/loader/unpack.c)
endif()
