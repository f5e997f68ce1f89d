/* What can be learnt from a recording without a GPU. */
#ifndef CUPATCH_REPLAY_INDEX_H
#define CUPATCH_REPLAY_INDEX_H

#include "base/map.h"
#include "base/ranges.h"
#include "cuda/arrays.h"
#include "format/recording/reader.h"

/* index.c: reads a recording once, to find what it holds and where its memory lay. */

struct causes ARRAY(char *);

/* A MODULE or KERNEL record, with its own bytes. */
struct planned_load {
    struct record record;
    uint64_t context;
    uint64_t barrier; /* the number of the record after which it is made, or 0 */
    size_t rank;      /* in the order of those */
};

/* Start from {0}. */
struct recording_index {
    struct map names, kernel_names;
    struct ranges reservations; /* the addresses to ask the driver for: sorted, and apart */
    size_t merged;              /* how many of them there were when they were last sorted */
    struct causes gaps;         /* each reason why the recording is incomplete */
    struct causes added_waits;
    struct planned_loads ARRAY(struct planned_load) loads;
    struct ARRAY(struct record_shared_variable) shared_variables;
    struct ARRAY(struct planned_load *) load_order;
    uint64_t time_ns;          /* of the last TIME record */
    uint64_t longest_pause_ns; /* between two records */
    bool has_host_changes;
    bool has_built_lists; /* a graph that can be launched whole or node by node */
    bool is_window;
    struct record_device device;
    char device_name[256];
    uint64_t launches, readbacks, fault;
};

/* Checks each record as far as that can be done alone. Leaves the reader at the start. */
bool index_build(struct recording_index *index, struct recording_reader *reader,
                 struct error *error);
void index_free(struct recording_index *index);

/* "?" if there is none. */
const char *index_name(const struct recording_index *index, uint64_t id);
const char *index_kernel_name(const struct recording_index *index, uint64_t kernel);

/* The driver's function of a CALL, or NULL. */
const struct cupatch_function *index_function(const struct recording_index *index,
                                              const struct record *record);

/* How many kernels a record sends to run. */
uint64_t launches_in(const struct record *record);

static inline uint64_t record_copy_bytes(const struct record_copy *copy)
{
    return bytes_times(bytes_times(copy->width, copy->height), copy->depth);
}

/* The value at `key`, which is first made, zeroed, if there is none. NULL on an error. */
void *map_at(struct map *map, uint64_t key, size_t size, struct error *error);

/*
 * load_plan.c: says when modules and kernels are loaded. A load may wait for its context's work,
 * and the program may have made it early so that two kernels could run side by side. So each is
 * made at the last barrier of its context, where that is idle: its start, an unload, or a limit.
 */

/* Start from {0}. */
struct load_planner {
    uint64_t records, context, last_barrier;
    struct map barriers, module_contexts;
};

/* For each record in turn. False without memory. */
bool load_plan_take(struct load_planner *planner, struct recording_index *index,
                    const struct record *record);

/* Orders the loads, and frees the planner. */
bool load_plan_finish(struct load_planner *planner, struct recording_index *index);

/* nodes.c: the work of the graphs that a recording lists, by their handles. */

bool nodes_take(struct map *graphs, const struct record *node, struct error *error);
void nodes_clear(struct map *graphs);

/* The NODE records of a GRAPH_LAUNCH, in order. NULL if it has none, or they are not its own. */
const struct record *nodes_of(const struct map *graphs, const struct record *launch);

/* The LAUNCH or COPY that a node of that kind stands for. */
struct record node_as_work(const struct record *node, uint64_t stream);

/* list.c: a recording's records in words, for `cupatch replay --list`. */

/* What the records so far have said. Start from {0}. */
struct listing {
    uint64_t launches;
    struct map graphs;
    struct ARRAY(struct listed_range {
        uint64_t key;
        char *name;
    }) ranges;
};

/* Appends its lines, if it has any. */
bool list_record(struct buffer *out, const struct recording_index *index, struct listing *listing,
                 const struct record *record, struct error *error);
void listing_free(struct listing *listing);

/* The name of a CUresult, found without the driver. It lasts until the next call. */
const char *result_name(uint64_t result);

#endif
