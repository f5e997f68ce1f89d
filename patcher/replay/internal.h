/* What the replayer's files share. Each of them calls only those that come before it here. */
#ifndef CUPATCH_REPLAY_INTERNAL_H
#define CUPATCH_REPLAY_INTERNAL_H

#include <sys/queue.h>

#include "cubin/whole_image.h"
#include "cuda/copies.h"
#include "cuda/parameters.h"
#include "cuda/replace/replace.h"
#include "format/recording/writer.h"
#include "replay/compare.h"
#include "replay/index.h"

/* The state of a replay. */

#define RECENT_LAUNCHES 5

/* The launches so far, and the names of the last few, by number modulo RECENT_LAUNCHES. */
struct launch_history {
    uint64_t launches;
    const char *recent[RECENT_LAUNCHES];
};

struct difference {
    uint64_t readback, address, size;
    struct comparison found;
    struct launch_history before;
    bool host_visible; /* in memory that the device wrote directly */
};

/* The last launch before one or more readbacks that differ. */
struct differing_point {
    uint64_t launch;
    const char *name;
};

struct differing_points ARRAY(struct differing_point);

/* The launches of one stream since it was last waited for. A name may be NULL. */
struct launch_span {
    uint64_t first, last;
    const char *first_name, *last_name;
};

struct launch_spans ARRAY(struct launch_span);

/* What work wrote to host memory, and the program never waited for. */
struct unchecked_writes {
    uint64_t bytes, hash;
    bool is_partial; /* the memory was freed while work ran */
};

struct kernel_time {
    const char *name; /* NULL for graphs, which are timed whole */
    uint64_t launches, nanoseconds;
    bool replaced;
};

/* What replays have found. Start from {0}; repeats add up in it. */
struct replay_outcome {
    uint64_t repeats;
    struct launch_history history; /* of the last repeat */
    uint64_t readbacks;            /* of the last repeat */
    uint64_t host_readbacks;       /* those of them that are checks of host-visible memory */
    uint64_t presumed_host_bytes;  /* that changed there while kernels ran, and that none wrote */
    uint64_t different;            /* of the worst repeat */
    struct difference first;
    struct differing_points differing; /* of the first repeat */
    bool inexact;                      /* a readback passed only by the tolerance */
    double largest_error;
    unsigned assumed;          /* the set of types as which it did, if none was given */
    uint64_t checked_launches; /* the most that came before a readback */
    struct unchecked_writes unchecked;
    uint64_t fault;
    uint64_t awaited_launch; /* the last that was waited for, to see whether it faults */
    bool was_stopped;        /* by a gap, after which no other replay can follow */
    uint64_t stuck_ns;       /* how long it waited for work that did not end; else 0 */
    struct launch_spans unfinished;
    bool replacing;          /* --kernel was given */
    uint64_t first_replaced; /* the first launch that may have run one of its kernels */
    uint64_t replaced;       /* kernels */
    uint64_t nanoseconds;    /* from the first record to the end of the GPU's work */
    struct map times;        /* of struct kernel_time */
};

/* Pinned memory for a copy that the replayer does not wait for. */
struct staging_buffer {
    struct replay_context *context;
    void *bytes;
    size_t size;
    void *copied; /* an event */
    bool is_busy; /* its last copy may not have ended */
    bool held;    /* by a readback */
};

/* The events around a launch. */
struct launch_timer {
    void *start, *end;
    struct kernel_time *row;
};

/* Stands for a recorded context. What it holds ends with it. */
struct replay_context {
    LIST_ENTRY(replay_context) link;
    uint64_t recorded; /* 0 until the recording names one */
    uint64_t serial;
    void *handle, *copy_stream;
    uint64_t scratch; /* a byte for the memsets that stand for captured allocations and frees */
    int captures;     /* streams that have begun a capture and not ended it */
    struct map free_events; /* each stream's event after its last cuMemFreeAsync */
    struct ARRAY(struct staging_buffer *) staging;
    struct ARRAY(struct launch_timer) timers;
    size_t timers_used;    /* the rest keep their events for later launches */
    struct prober *prober; /* of --find; it is freed with the context */
};

/* One run through a recording, in contexts of its own. */
struct replay {
    /* Given. */
    struct recording_reader *reader;
    const struct recording_index *index;
    struct error *error;
    struct tolerance tolerance;
    struct replacement_plan *replacement; /* of --kernel, or NULL */
    bool timed;
    struct find_pass *search; /* of --find, or NULL */
    bool has_timeout;
    uint64_t timeout_ns;                           /* 0 for none */
    void (*on_stuck)(const struct replay *replay); /* ends the process, from another thread */
    uint64_t extracted_launch;                     /* is written to `extract` */
    struct recording_writer *extract;

    struct replay_outcome *outcome;
    bool stopped;
    bool extracted; /* with its results */
    bool gap_before_extract;
    struct replay_context *context; /* the current one; NULL after one has ended */
    LIST_HEAD(, replay_context) contexts;
    uint64_t recorded_ns; /* when the record in hand was made; 0 if the file does not say */
    uint64_t records;     /* that have been read */
    size_t loads_done, loads_reached;
    bool load_failed;
    struct error load_error;
    struct map host_visible; /* ranges, by their numbers */
    size_t host_visible_count;
    uint64_t next_gate;
    unsigned architecture;
    uint64_t different;  /* readbacks */
    struct buffer data;  /* of the record in hand */
    struct buffer spare; /* room for the next readback */
    struct map readbacks, modules, kernels;
    struct map graphs;         /* as nodes.c keeps them */
    bool in_graph;             /* the work in hand is a node */
    struct map with_constants; /* those of `modules` that have some to copy */
};

/* Carries out one type of record. */
typedef bool record_handler(struct replay *replay, const struct record *record);

/* driver.c: the CUDA driver, opened only when it is needed. */

/* In place of a CUresult. */
#define NO_SUCH_FUNCTION (-1)

/* Both call a member of `cuda`, and remember a fault that it reports. `drive` gives the CUresult.
 * `must` gives false, with the error, unless that is a success. */
#define drive(function, ...) driver_note(cuda.function, cuda.function(__VA_ARGS__))
#define must(error, function, ...) driver_check(#function, drive(function, __VA_ARGS__), error)

int driver_note(const void *function, int result);
bool driver_check(const char *what, int result, struct error *error);
bool driver_open(struct error *error);

/* As `drive`, for a recorded call, which has a word for each argument. */
int driver_call(const struct cupatch_function *function, const uint64_t *arguments);

/* Whether the driver says so. */
bool stream_captures(void *stream);

/* The first fault that any call reported since this was last asked; else 0. */
int driver_take_fault(void);

/* watchdog.c: ends a replay whose work does not. */

bool watchdog_start(struct replay *replay);

/* Allows the time that a record of this type may take. Feeding allows it again. */
void watchdog_expect(const struct replay *replay, enum record_type type);
void watchdog_feed(void);
void watchdog_rest(void);

/*
 * addresses.c: where recorded addresses lie in this process. Memory gets the address that it had.
 * What cannot (a module's variables, or a range that is taken) moves, and every aligned word that
 * points into it is changed to match.
 */

/* Opens and starts the driver, and reserves the ranges from it. */
bool addresses_reserve(const struct ranges *ranges, bool *any_moved, struct error *error);

/* Appends where those lie now. */
void addresses_list_reserved(struct ranges *actual);

/* A variable takes the place of older ones that it overlaps. Adding fails only without memory. */
bool addresses_add_variable(struct range recorded, uint64_t actual);
void addresses_remove_variable(uint64_t recorded, uint64_t actual);

/* Kernels are given the handles of conditional nodes, and of the graphs that they launch. */
bool addresses_add_handle(uint64_t recorded, uint64_t actual);
void addresses_remove_handles(void);

/* Where a recorded range is now. 0 unless all of it lies in one variable, or one reservation. */
uint64_t address_in_variable(struct range range);
uint64_t address_in_reservation(struct range range);

void addresses_translate(void *bytes, size_t size);

/* handles.c: the driver's handle for each recorded one. `type` is CUDA's name, and must last. */

/* NULL if there is none. */
void *handle_find(const char *type, uint64_t recorded);
bool handle_bind(const char *type, uint64_t recorded, void *actual, struct error *error);

/* As handle_find, for a handle that must exist. `actual` is NULL only for a recorded 0. */
bool handle_for(const char *type, uint64_t recorded, void **actual, struct error *error);
#define stream_for(recorded, actual, error) handle_for("CUstream", recorded, actual, error)

/* Notes that a graph or an array ends with `whole`, which holds an actual handle. */
void handle_add_part(struct field whole, void *part);

/* Before a call that destroys it: drops a reference, and with the last the handle and its parts. */
void handle_release(const char *type, uint64_t recorded);
void handles_clear(void);

/* Each takes a context's serial. Streams, events and arrays end with the one they are made in. */
void handles_use_context(uint64_t serial);
void handles_end_context(uint64_t serial);

/* Tells a default stream, which each context has, from that of another. Never 0. */
uint64_t stream_key(uint64_t recorded);

/* contexts.c: a context for each recorded one, made when it is first needed. */

/* Makes it current. 0 asks for any. */
bool context_use(struct replay *replay, uint64_t recorded);
bool context_enter(struct replay *replay, struct replay_context *context);
record_handler play_context;

/* NULL if there is none. */
struct replay_context *context_find(const struct replay *replay, uint64_t recorded);

/* Waits for those in which no stream captures. */
bool contexts_synchronize(struct replay *replay);
bool contexts_capture(const struct replay *replay);
void context_destroy(struct replay *replay, struct replay_context *context);

/* staging.c: the current context's pinned buffers. */

/* NULL on an error. */
struct staging_buffer *staging_take(struct replay *replay, size_t size);

/* After a copy that uses the buffer has been sent to the stream. */
bool staging_sent(struct replay *replay, struct staging_buffer *buffer, void *stream);
bool staging_wait(struct replay *replay, struct staging_buffer *buffer);

/* memory.c: maps memory of the GPU behind the recorded allocations. */

enum presence {
    RESERVED, /* the addresses are the recording's */
    MAPPED,   /* and have memory behind them at present */
};

/* Where a recorded range is now. 0, with an error, unless all of it has that presence. */
uint64_t memory_locate(struct range range, enum presence presence, struct error *error);

struct replayed_allocation {
    struct range actual;
    struct record_memory recorded;
    const struct stack *stack;
    uint64_t birth; /* how many launches came before it */
    bool is_pool;   /* --find has seen a block in it */
    bool is_shared; /* or a launch that was given an address behind its start */
};

/* The one that holds an actual address, or NULL. */
struct replayed_allocation *memory_holder(uint64_t address);

bool memory_allocate(struct replay *replay, const struct record *record);
void memory_free(struct replay *replay, uint64_t address);
void memory_end_context(struct replay *replay, uint64_t recorded);

/* After the recording's own cuMemUnmap. */
void memory_unmapped(struct range range);

/* Gives all memory back, and keeps the addresses. */
void memory_clear(void);

/* Appends the allocations, and sorts the array by actual address. */
void memory_list(struct ranges *ranges);

/* bounds.c: holds copies and memsets, in calls and graph nodes, to the recording's own memory. */

/* Checks an end of `copy` in device memory. It fills in a pitch or height of 0, and makes `place`
 * the actual address. */
bool bounds_locate(const struct copy *copy, struct copy_end *end, struct error *error);

/* Takes a recorded address. */
bool bounds_check_memset(struct copy fill, struct error *error);

/* modules.c: the recording's images, with their kernels and variables. */

struct replayed_variable {
    const char *name;
    struct range actual;
    bool of_library; /* as in its record */
};

struct replayed_module {
    struct record record; /* its bytes are the module's own */
    struct replay_context *context;
    void *handle, *library;
    struct whole_image image; /* if it has parts */
    struct ARRAY(uint64_t) kernel_ids;
    struct ARRAY(struct replayed_variable) variables;
    struct map variable_numbers; /* from 1, by name */
    bool has_all_variables;
    struct map relocated; /* the actual address of each recorded variable, by its recorded one */
    uint64_t owner;       /* the id of the module whose variables it shares, or 0 */
    struct constant_copies constants; /* from that */
    void *replacement;                /* the file of --kernel, bound to this module */
    struct constant_copies replacement_constants;
};

struct replayed_kernel {
    const char *name;
    struct replayed_module *module;
    void *function;
    bool replaced;
    struct parameter_layout *layout;
    struct record_attributes attributes;
};

struct launch_parameters {
    char bytes[RECORDING_MAX_PARAMETERS];
    void *pointers[RECORDING_MAX_PARAMETERS];
    size_t size;
};

record_handler play_module, play_unload, play_kernel, play_attributes, play_variable;
void modules_clear(struct replay *replay);
bool modules_remain_in(const struct replay *replay, const struct replay_context *context);

/* NULL, with an error, if it is not loaded. */
struct replayed_kernel *kernel_for(struct replay *replay, uint64_t id);

/* The caller frees it. NULL on an error. */
struct parameter_layout *kernel_layout(void *function, struct error *error);

/* The translated parameters, which last until the next call. NULL on an error. */
struct launch_parameters *kernel_parameters(const struct replayed_kernel *kernel, const char *bytes,
                                            size_t size, struct error *error);

/* Lists the variable, once, and gives its range. That is empty if the module has none. */
struct range module_variable(struct replayed_module *module, const char *name);
bool module_set_variable(struct replayed_module *module, const char *name, struct range actual);

/* Reads the image into `replay->data`, and adds the variables that it names and that the program
 * never asked for. */
bool module_list_variables(struct replay *replay, struct replayed_module *module);

/* shared_variables.c: a module that swapping loaded uses the variables of another. Its addresses
 * are bound before it is loaded, and its constants are listed after that. */

bool shared_variables_bind(struct replay *replay, struct replayed_module *module,
                           struct buffer *image);
bool shared_variables_list_constants(struct replay *replay, struct replayed_module *module);

/* After its lists of constants have grown. */
bool constants_follow(struct replay *replay, struct replayed_module *module);

/* Brings those up to date that a kernel, or a graph if that is NULL, may use. */
bool constants_copy(struct replay *replay, const struct replayed_kernel *kernel, void *stream);

/* replacement.c: gives the kernel the function of --kernel's file, if the plan says so. */

bool replacement_apply(struct replay *replay, const struct record_kernel *recorded);

/* preload.c: loads modules and kernels ahead of their records, as load_plan.c says. */

/* At the start, and after each record. */
bool preload(struct replay *replay);
record_handler play_load;

/* timing.c: times launches by a pair of events, if asked to. `kernel` is NULL for a graph. */

bool timer_start(struct replay *replay, void *stream);
bool timer_stop(struct replay *replay, const struct replayed_kernel *kernel, void *stream);

/* Waits for the timers that have been stopped, and adds them to the outcome. */
bool timers_read(struct replay *replay, struct replay_context *context);

/* copies.c: copies, and the comparison of what they read back. */

record_handler play_copy, play_result, play_host_read;

/* Takes the data that is on its way in a context which is about to end. */
bool readbacks_end_context(struct replay *replay, const struct replay_context *context);
void readbacks_clear(struct replay *replay);

/* Reads device memory at its actual address, while other streams go on. */
bool read_device(struct replay *replay, struct range range, struct buffer *out);

/* The same for writing, at a recorded address. */
bool write_recorded(struct replay *replay, struct range range, const void *bytes);

/* Reads a record's data into `replay->data`, with its pointers translated. */
bool load_data(struct replay *replay, const struct record *record, uint64_t size);

/* Counts a readback in the outcome. `before` has the launches that led to it. */
void readback_judge(struct replay *replay, struct range range, const void *recorded,
                    const void *replayed, const struct launch_history *before);

/* waits.c: what orders work beyond its own stream: the host's waits, pools and host nodes. */

record_handler play_wait, play_callback, play_callback_begin, play_callback_end;
record_handler play_allocate, play_free;

/* What a host node runs. */
void host_node(void *id);

/* Whether those of the graph that is launched next, on `stream`, wait for their records. */
void host_nodes_synchronize(void *stream, bool on);
void host_nodes_release(void);
bool host_node_is_held(void);

/*
 * host_visible.c: memory that both host and device write. The recording has its changes, but not
 * who made them. So replay lets its own work run, and takes the words that this writes for the
 * device's, until a wait of the program's hands them back. It compares them then. All other changes
 * are the host's, and it makes them.
 */

record_handler play_host_visible, play_host_hidden, play_host_write, play_host_change,
    play_host_check;

/* For the words that one call has a stream wait for. It is a gate if a GATE record came before. */
bool host_visible_note_gate(struct replay *replay, const struct ranges *words);

/* Makes the host's writes to that gate's words; with 0, to those of each. */
bool host_visible_open_gate(struct replay *replay, uint64_t id);

/* After any work that may write such memory. */
bool host_visible_after_work(struct replay *replay);

/* After the last record, when all work has ended. */
bool host_visible_finish(struct replay *replay);
void host_visible_clear(struct replay *replay);

/* calls.c: makes a call again from its description. */

record_handler play_call;
void calls_clear(void);
bool attributes_translate(struct replay *replay, CUlaunchAttribute *attributes, size_t count);

/* launches.c: launches of kernels and graphs. */

record_handler play_launch;

/* A graph as the driver has it. */
bool launch_whole_graph(struct replay *replay, const struct record *record);

/* graphs.c: sends a graph's work node by node, where the recording lists it and that is needed. */

record_handler play_node, play_graph_launch;

/* replay.c: the loop over the records. */

/* False if it could not be carried out. A difference or a fault is in the outcome. */
bool replay_run(struct replay *replay, struct replay_outcome *outcome);

#endif
