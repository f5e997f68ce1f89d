#include "tools/tools.h"

extern const struct tool log_tool, stats_tool, trace_tool, fail_tool, limit_tool, sources_tool,
    debug_info_tool, swap_tool, device_heap_tool, device_malloc_tool, memcheck_tool, watch_tool,
    gpu_time_tool, record_tool;

const struct tool *const built_in_tools[TOOL_COUNT] = {
    [TOOL_LOG] = &log_tool,
    [TOOL_STATS] = &stats_tool,
    [TOOL_TRACE] = &trace_tool,
    [TOOL_FAIL] = &fail_tool,
    [TOOL_LIMIT] = &limit_tool,
    [TOOL_SOURCES] = &sources_tool,
    [TOOL_DEBUG_INFO] = &debug_info_tool,
    [TOOL_SWAP] = &swap_tool,
    [TOOL_DEVICE_HEAP] = &device_heap_tool,
    [TOOL_DEVICE_MALLOC] = &device_malloc_tool,
    [TOOL_MEMCHECK] = &memcheck_tool,
    [TOOL_WATCH] = &watch_tool,
    [TOOL_GPU_TIME] = &gpu_time_tool,
    [TOOL_RECORD] = &record_tool,
};
