/*
 * --find, and the comparison of two recordings. A pass is a replay in which one piece of work runs
 * at a time, and a probe looks at each launch's memory before and after it. The folder find/ has
 * the parts.
 */
#ifndef CUPATCH_REPLAY_FIND_H
#define CUPATCH_REPLAY_FIND_H

#include "base/json.h"
#include "replay/internal.h"

enum find_goal {
    FIND_DIVERGENCE,
    FIND_NAN,
};

/* Memory that a launch is given: a pool's block, else as much as may be one, or a variable. */
struct given_memory {
    uint64_t address, size; /* as recorded; the address of a variable is 0 */
    const struct stack *stack;
    const char *variable;
    uint64_t birth;
    uint32_t place;     /* of the pointer, in the parameters' bytes */
    uint16_t parameter; /* from 1; 0 if none leads to it */
    bool is_direct;     /* the pointer is that parameter itself, and not inside a struct */
    bool is_block;
    bool is_exact; /* it is known to hold one thing only */
};

struct probed_launch {
    uint64_t number;
    uint64_t count; /* above 1, or without a name, it is a graph that could not be opened */
    const char *name;
    const struct stack *stack;
    uint64_t parameters, scalars; /* hashes of all, and of the plain ones; addresses are offsets */
    uint64_t shape;               /* of its grid and block */
    size_t first_memory, memory_count;
};

struct finding {
    struct probed_launch launch; /* its number is 0 if there is none */
    struct given_memory memory;  /* its size is 0 if the parameters themselves are meant */
    const char *type;            /* of a NaN */
    const char *doubt;           /* why it is only a suspect, or NULL */
};

struct hashed_readback {
    uint64_t number;   /* from 1, in the order they were sent */
    uint64_t launches; /* before it */
    struct range recorded;
    uint64_t hash; /* 0 until it has come */
};

struct find_results {
    enum find_goal goal;
    bool wants_all;
    uint64_t passes, launches; /* that were compared, or looked at */
    struct ARRAY(struct finding) culprits;

    /* The first launch whose inputs differ; or that gives on the NaNs of its inputs. */
    struct finding handed_on;

    /* The first that differs. Its number is 0 if there is none. */
    struct hashed_readback readback;

    /* Of two recordings: the first launches that are not of one kernel. One may be none. */
    struct probed_launch parting[2];
};

static inline bool findings_part(const struct find_results *findings)
{
    return findings->parting[0].number || findings->parting[1].number;
}

/* Of passes, or of two recordings. */
static inline bool findings_differ(const struct find_results *findings)
{
    return findings->culprits.count > 0 || findings->handed_on.launch.number
        || findings->readback.number;
}

/* `given` is what each pass starts from. The outcome adds up as for --repeat. */
bool find_divergence(const struct replay *given, uint64_t passes, struct replay_outcome *outcome,
                     struct find_results *findings);
bool find_nan(const struct replay *given, struct replay_outcome *outcome,
              struct find_results *findings);

/* Of two recordings, whose addresses are all among the reservations. */
bool find_difference(const struct replay given[2], struct replay_outcome outcomes[2],
                     struct find_results *findings);

/* `other` is NULL, or the second of two recordings. */
void findings_text(struct buffer *out, const struct find_results *findings, const char *path,
                   const char *other);
void findings_json(struct json *json, const struct find_results *findings, bool has_other);

/* ---- The replay calls these. They do nothing unless it is a pass. ---- */

/* Before work that is not captured. */
bool find_before_work(struct replay *replay, void *stream);

/* After that, around a launch. The kernel and its parameters are NULL for a whole graph. */
bool find_before_launch(struct replay *replay, const struct record *record,
                        const struct replayed_kernel *kernel,
                        const struct launch_parameters *parameters);
bool find_after_launch(struct replay *replay);

/* The first gives the number for the second. */
uint64_t find_expect_readback(struct replay *replay, struct range recorded);
void find_take_readback(struct replay *replay, uint64_t number, const char *bytes);

bool find_after_record(struct replay *replay);
record_handler find_play_block;

/* Each waits for the probes that have been sent, and judges them. */
bool find_collect(struct replay *replay);
bool find_end_context(struct replay *replay);

#endif
