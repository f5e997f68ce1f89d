# One command patches the programs of both machines, so it needs both hooks libraries. Where the
# other machine's compiler is installed, this builds its library in a tree of its own, other/.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(other_machine x86_64)
else()
  set(other_machine aarch64)
endif()

set(CUPATCH_OTHER_MACHINE AUTO CACHE STRING
    "Build the other machine's hooks library too: ON, OFF, or AUTO to do so if that is possible")
set(CUPATCH_OTHER_SYSROOT "" CACHE PATH "CUPATCH_SYSROOT for the other machine's hooks library")
set(CUPATCH_OTHER_TREE ${PROJECT_BINARY_DIR}/other CACHE PATH "Where that library is built")

set(other_tree ${CUPATCH_OTHER_TREE})
set(other_folder ${CUPATCH_PRIVATE_DIR}/${other_machine})
set(other_library ${PROJECT_BINARY_DIR}/${other_folder}/libcupatch.so.1)
set(other_loader ${PROJECT_BINARY_DIR}/${other_folder}/cupatch-loader)

# Sets `obstacle` if that fails.
function(configure_other_tree)
  set(options -DCMAKE_BUILD_TYPE=${CMAKE_BUILD_TYPE} -DBUILD_TESTING=OFF -DCUPATCH_OTHER_MACHINE=OFF
      -DCMAKE_C_COMPILER_LAUNCHER=${CMAKE_C_COMPILER_LAUNCHER}
      -DCUPATCH_SYSROOT=${CUPATCH_OTHER_SYSROOT})
  if(NOT other_machine STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
    find_program(other_compiler ${other_machine}-linux-gnu-g++)
    mark_as_advanced(other_compiler)
    if(NOT other_compiler)
      set(obstacle "${other_machine}-linux-gnu-g++ is not installed" PARENT_SCOPE)
      return()
    endif()
    list(APPEND options -DCMAKE_TOOLCHAIN_FILE=${PROJECT_SOURCE_DIR}/patcher/package/cross/${other_machine}.cmake)
  endif()

  # This build's compiler and flags are for this build's machine.
  execute_process(
    COMMAND ${CMAKE_COMMAND} -E env --unset=CC --unset=CFLAGS --unset=ASM --unset=ASMFLAGS
            --unset=LDFLAGS
            ${CMAKE_COMMAND} -G ${CMAKE_GENERATOR} -S ${PROJECT_SOURCE_DIR} -B ${other_tree} ${options}
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE errors)
  if(NOT status EQUAL 0)
    set(obstacle "its build cannot be configured:\n${errors}" PARENT_SCOPE)
  endif()
endfunction()

if(NOT CUPATCH_OTHER_MACHINE)
  set(obstacle "CUPATCH_OTHER_MACHINE is off")
elseif(CUPATCH_SANITIZE AND CUPATCH_OTHER_MACHINE STREQUAL "AUTO")
  set(obstacle "this build is for sanitizers")
else()
  configure_other_tree()
endif()

if(DEFINED obstacle)
  if(CUPATCH_OTHER_MACHINE AND NOT CUPATCH_OTHER_MACHINE STREQUAL "AUTO")
    message(FATAL_ERROR "No hooks library for ${other_machine}, since ${obstacle}")
  endif()
  message(STATUS "This build will refuse ${other_machine} files, since ${obstacle}")
  file(REMOVE ${other_library} ${other_loader})
  return()
endif()

# Only the tests use the other machine's replayer.
add_custom_target(cupatch_other_machine ALL
  COMMAND ${CMAKE_COMMAND} --build ${other_tree}
          --target cupatch_runtime cupatch_loader $<$<BOOL:${BUILD_TESTING}>:cupatch-replay>
  COMMAND ${CMAKE_COMMAND} -E copy_if_different
          ${other_tree}/${CUPATCH_PRIVATE_DIR}/libcupatch.so.1 ${other_library}
  COMMAND ${CMAKE_COMMAND} -E copy_if_different
          ${other_tree}/${CUPATCH_PRIVATE_DIR}/cupatch-loader ${other_loader}
  BYPRODUCTS ${other_library} ${other_loader}
  COMMENT "Building the hooks library for ${other_machine}"
  VERBATIM COMMAND_EXPAND_LISTS)
install(FILES ${other_library} ${other_loader} DESTINATION ${other_folder})
