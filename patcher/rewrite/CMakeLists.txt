add_library(cupatch_rewrite STATIC
  admission.c apply.c far_stubs.c loader.c manifest_writer.c plan.c relayed_stubs.c restore.c
  rewrite.c stubs.c)
target_link_libraries(cupatch_rewrite PUBLIC cupatch_inspect)
