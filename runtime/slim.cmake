# Keeps the hooks library small: each standalone file carries it, and unpacks it at every start.

function(optimize level)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  if(CMAKE_BUILD_TYPE STREQUAL "Release")
    set_source_files_properties(${sources} DIRECTORY . ${folders} tools/device_malloc
      PROPERTIES COMPILE_OPTIONS ${level})
  endif()
endfunction()

# Unrolled loops gain nothing in what only follows the driver's slower calls.
optimize(-O2 attach/*.c cuda/*.c model/*.c tools/gpu_time/*.c tools/record/*.c tools/watch/*.c)

# This runs once for a process, a module, a graph or a message, or beside a far longer call.
optimize(-Os
  configure.c exec.c run_environment.c settings/*.c stacks/*.c summary/*.c unwind/cfi.c
  unwind/expression.c attach/carrier.c attach/cudart.c attach/ho*.c attach/late.c attach/overlay.c
  cubin/*.c cuda/replace/*.c cuda/compiler.c cuda/jit_options.c cuda/linker.c cuda/source_file.c
  format/saved_source/*.c tools/debug_info.c tools/device_malloc/*.c tools/memcheck/*.c
  tools/sources/*.c tools/swap/*file*.c tools/swap/folder.c tools/swap/plan.c tools/swap/report.c
  tools/record/described.c tools/record/modules.c tools/record/old_objects.c
  tools/record/variables.c tools/trace/define.c tools/watch/fault.c tools/watch/graph_*.c
  tools/watch/stall.c tools/watch/suspects.c tools/watch/words.c)

# These parts of zstd stay out of the link; see slim_zstd.c.
function(leave_out stand_in)
  foreach(symbol ${ARGN})
    target_link_options(cupatch_runtime PRIVATE
      -Wl,--wrap=${symbol},--defsym=__wrap_${symbol}=${stand_in})
  endforeach()
endfunction()

leave_out(zstd_slow_level ZSTD_updateTree ZSTD_insertAndFindFirstIndex ZSTD_row_update
  ZSTD_dedicatedDictSearch_lazy_loadDictionary ZSTD_fillDoubleHashTable ZSTD_compressSuperBlock)
foreach(strategy doubleFast greedy lazy lazy2 btlazy2 btopt btultra btultra2)
  foreach(form "" _dictMatchState _extDict _dedicatedDictSearch)
    set(name ZSTD_compressBlock_${strategy}${form})
    leave_out(zstd_slow_level ${name} ${name}_row)
  endforeach()
endforeach()
foreach(version 05 06 07)
  foreach(name createDCtx freeDCtx decompress_usingDict findFrameSizeInfoLegacy getFrameParams)
    leave_out(zstd_old_format ZSTDv${version}_${name})
  endforeach()
endforeach()

# The compressors' functions call nothing of the user's, so no backtrace needs their names.
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  add_custom_command(TARGET cupatch_runtime POST_BUILD
    COMMAND ${CMAKE_OBJCOPY} --wildcard -N *ZSTD* -N HUF* -N FSE* -N HIST_* -N LZ4* -N *XXH* -N ERR_*
            $<TARGET_FILE:cupatch_runtime>
    VERBATIM)
endif()
