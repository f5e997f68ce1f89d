add_library(cupatch_machine OBJECT x86/arguments.c x86/imports.c x86/machine.c x86/stubs.S)
target_link_libraries(cupatch_machine PUBLIC cupatch_api)
set_source_files_properties(x86/stubs.S PROPERTIES COMPILE_OPTIONS -fcf-protection=return)
