add_library(cupatch_settings STATIC fail_options.c fail_rules.c memory.c output_name.c
  paths.c run.c settings.c spelling.c window.c)
target_link_libraries(cupatch_settings PUBLIC cupatch_summary)
