add_library(cupatch_attach STATIC attach.c dso.c hook_file.c hooks.c imports.c lookup.c missed.c
  patched.c process.c provider.c resolver.c scope.c)
target_link_libraries(cupatch_attach PUBLIC cupatch_dispatch cupatch_format)
