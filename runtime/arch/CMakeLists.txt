add_library(cupatch_machine OBJECT
  large_stack.c x86/arguments.c x86/imports.c x86/machine.c x86/stubs.S x86/thread_local.S)
target_link_libraries(cupatch_machine PUBLIC cupatch_api)
set_source_files_properties(x86/stubs.S x86/thread_local.S
  PROPERTIES COMPILE_OPTIONS -fcf-protection=return)
