/*
 * Where a tool writes: stderr, or a file that this process claims at its first CUDA call, so that a
 * launcher leaves none. Registering kernels does not count as that call: a launcher does it just by
 * importing PyTorch. What is written until the claim is held back. Trouble gives one message, and
 * then the output is dropped while the program goes on.
 */
#ifndef CUPATCH_TOOLS_OUTPUT_OUTPUT_H
#define CUPATCH_TOOLS_OUTPUT_OUTPUT_H

#include <cupatch/abi.h>

#include "settings/settings.h"
#include "tools/output/claim.h"

enum output_state {
    OUTPUT_UNCLAIMED,
    OUTPUT_OPEN,
    OUTPUT_STOPPED,
};

struct output {
    _Atomic enum output_state state;
    enum setting setting;
    struct claim file; /* without a pattern for stderr */
    struct buffer held;
    _Atomic bool registered; /* it saw registrations before the claim */
    long children_before;
};

/* Checks that the file could be made, and makes nothing. */
bool output_init(struct output *output, enum setting setting, const char *value,
                 struct error *error);

/* The same for a file that is mapped, and written with output_write_at. */
bool output_init_mapped(struct output *output, enum setting setting, const char *value,
                        struct error *error);

/* Whether it is stderr, a pipe or a device. */
bool output_is_stream(const struct output *output);

void output_open(struct output *output);

/* Whether it takes output. Claims the file if need be. */
static inline bool output_claim(struct output *output)
{
    if (output->state == OUTPUT_UNCLAIMED)
        output_open(output);
    return output->state == OUTPUT_OPEN;
}

void output_consider(struct output *output, const struct cupatch_function *function);

/* Told of each call: claims the file at the first one that is no registration. */
static inline void output_notice(struct output *output, const struct cupatch_function *function)
{
    if (output->state == OUTPUT_UNCLAIMED)
        output_consider(output, function);
}

/* At exit: a process that only registered kernels claims its file now, unless it ran other
 * programs. Returns whether it takes output. */
bool output_finish(struct output *output);

/* Appends whole lines. Those of different threads are never mixed. */
void output_write(struct output *output, const char *text, size_t size);

/* For a claimed, mapped file. On failure errno has the cause, and nothing has been said. */
bool output_write_at(struct output *output, const void *bytes, size_t size, uint64_t offset);

/* Says once that it has stopped, with errno's cause. */
void output_stop(struct output *output);

/* Closes the file. The next one has its number before the extension: run.2.rec. */
void output_next(struct output *output);

/* For a forked child, which will claim a file of its own. */
void output_after_fork(struct output *output);

#endif
