add_library(cupatch_run STATIC
  child.c command.c error_file.c overlay.c preload.c run.c settings.c trace_folder.c witness.c)
target_link_libraries(cupatch_run PUBLIC cupatch_rewrite cupatch_bundle cupatch_traces)
