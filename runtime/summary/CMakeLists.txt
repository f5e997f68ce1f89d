add_library(cupatch_summary STATIC device_malloc.c holders.c memcheck.c memory_totals.c summary.c)
target_link_libraries(cupatch_summary PUBLIC cupatch_api cupatch_stacks)
