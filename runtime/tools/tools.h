/* The built-in tools. None of them includes another: what they share is the model. */
#ifndef CUPATCH_TOOLS_TOOLS_H
#define CUPATCH_TOOLS_TOOLS_H

#include "model/tool.h"

extern const struct tool *const built_in_tools[TOOL_COUNT];

#endif
