add_library(cupatch_model STATIC allocators.c contexts.c graph_memory.c graph_nodes.c graphs.c
  kernels.c memory.c modules.c objects.c observer.c streams.c tools.c work.c work_summary.c)
target_link_libraries(cupatch_model PUBLIC cupatch_cuda cupatch_dispatch cupatch_format)
