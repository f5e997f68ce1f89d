add_library(cupatch_attach STATIC attach.c carrier.c cudart.c cudart_helpers.c dso.c dso_symbols.c
  holders.c hook_file.c hook_libraries.c hooks.c imports.c interpreter.c late.c lookup.c missed.c
  overlay.c patched.c process.c profilers.c provider.c resolver.c scope.c shim_adapters.c
  shim_exports.c shim_lookups.c watched_imports.c)
target_link_libraries(cupatch_attach PUBLIC cupatch_dispatch cupatch_format cupatch_unwind)
