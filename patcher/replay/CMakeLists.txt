add_library(cupatch_replayer STATIC
  addresses.c bounds.c calls.c compare.c contexts.c copies.c driver.c handles.c host_visible.c
  graphs.c index.c launches.c list.c load_plan.c memory.c modules.c nodes.c number_types.c
  order.c pace.c preload.c
  replacement.c replacement_plan.c replay.c report.c report_json.c report_text.c
  shared_variables.c staging.c timing.c waits.c watchdog.c zeros.c
  extract/contents.c extract/file.c extract/heap.c extract/launch.c extract/output.c
  extract/textures.c extract/verdict.c
  find/divergence.c find/kernel_types.c find/memory.c find/nan.c find/probe_kernels.c find/probes.c
  find/readbacks.c find/report.c)
target_include_directories(cupatch_replayer PUBLIC ..)
target_link_libraries(cupatch_replayer
  PUBLIC cupatch_cuda cupatch_recording PRIVATE cupatch_cubin cupatch_files cupatch_stacks m ${CMAKE_DL_LIBS})

add_executable(cupatch-replay main.c)
target_link_libraries(cupatch-replay PRIVATE cupatch_replayer cupatch_stacks)
set_target_properties(cupatch-replay PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CUPATCH_PRIVATE_DIR})
install(TARGETS cupatch-replay RUNTIME DESTINATION ${CUPATCH_PRIVATE_DIR})
