if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(folder x86)
  set(CUPATCH_LOADER_OPTIONS -fcf-protection PARENT_SCOPE)
  set_source_files_properties(x86/stubs.S x86/thread_local.S x86/walk.S
    PROPERTIES COMPILE_OPTIONS -fcf-protection=return)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(folder aarch64)
  # In the tiny model, code can be moved by less than a page.
  set(CUPATCH_LOADER_OPTIONS -mbranch-protection=bti -mcmodel=tiny PARENT_SCOPE)
else()
  message(FATAL_ERROR "cupatch builds for x86_64 and aarch64, not for ${CMAKE_SYSTEM_PROCESSOR}")
endif()

add_library(cupatch_machine OBJECT large_stack.c stubs.c ${folder}/arguments.c ${folder}/imports.c
  ${folder}/machine.c ${folder}/stubs.S ${folder}/thread_local.S ${folder}/unwind.c
  ${folder}/walk.S)
target_link_libraries(cupatch_machine PUBLIC cupatch_api)
