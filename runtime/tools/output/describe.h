/* A live call as one line of text. */
#ifndef CUPATCH_TOOLS_OUTPUT_DESCRIBE_H
#define CUPATCH_TOOLS_OUTPUT_DESCRIBE_H

#include "model/work.h"

/* Appends a call that has ended, or that of an unknown function, as the log shows it. `work` is the
 * call's, and may be NULL unless that is a launch. */
void describe_call(struct buffer *out, const struct cupatch_call *call, struct work *work);

#endif
