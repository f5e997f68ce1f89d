add_library(cupatch_cuda STATIC arrays.c call_walk.c compiler.c copies.c cupti.c driver.c field.c
  graph_order.c host_nodes.c jit_options.c launch.c linker.c nvrtc.c parameters.c source_file.c
  textures.c toolkit.c zeros.c replace/catalog.c replace/compile.c replace/file_code.c replace/names.c
  replace/namesakes.c replace/tables.c replace/variables.c)
target_link_libraries(cupatch_cuda PUBLIC cupatch_api cupatch_format)
