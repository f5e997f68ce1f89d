/*
 * What the files of CUPATCH_WATCH share. A mark is a number that the GPU writes to host memory
 * after each piece of work, and which can be read without CUDA, also once the context is dead.
 *
 * "The lock" is this tool's. It is never held across a driver call, nor while printing.
 */
#ifndef CUPATCH_TOOLS_WATCH_WATCH_H
#define CUPATCH_TOOLS_WATCH_WATCH_H

#include "base/lock.h"
#include "model/tool.h"
#include "stacks/places.h"
#include "tools/watch/suspects.h"

#define NEVER UINT64_MAX

extern struct lock watch_lock;

/* With the lock. */
extern uint64_t watch_ticket;

/* ---- pages.c: the memory that a context writes its marks to ---- */

#define PAGE_WORDS 16384

/* It serves one context after another, and is never freed. */
struct mark_page {
    struct mark_page *next;
    _Atomic uint32_t *words;
    uint64_t device_address; /* 0 if the driver refused it */
    void *kernel;            /* writes a graph's marks; NULL if the driver refused either */
    void *context;           /* NULL while it serves none */
    uint64_t context_id;
    int device;
    uint64_t generation; /* rises when its context ends */
    uint64_t settled;    /* all work that was sent before this ticket has ended */
    uint64_t refused;    /* when a mark first met its fault, so that nothing later ran; or NEVER */
    enum context_health {
        CONTEXT_LIVES,
        CONTEXT_JUST_DIED,
        CONTEXT_DEAD,
    } _Atomic health;

    uint32_t words_used;
    struct ARRAY(uint32_t) spare_words;
};

/* With the lock. */
extern struct mark_page *mark_pages;

/* Made if new. NULL for NULL, and without memory. */
struct mark_page *page_of(struct context *context);

/* With the lock. A word starts as 0. */
bool page_take_word(struct mark_page *page, uint32_t *word);
void page_return_word(struct mark_page *page, uint32_t word);

static inline uint64_t page_address(const struct mark_page *page, uint32_t word)
{
    return page->device_address + word * sizeof *page->words;
}

/* Work may have been sent that has no mark. That holds until its context has been waited for. */
void pages_doubt(void);
bool page_is_in_doubt(const struct mark_page *page);

/* Says once that marks cannot be written. */
void pages_complain(int status);

/* The ticket, for `began`. */
uint64_t pages_now(void);

void page_context_created(struct context *context);
void page_context_waited(struct context *context, uint64_t began);
void page_context_ended(struct context *context);
void pages_after_fork(void);

/* ---- operations.c ---- */

/* Each keeps the memory of `operation->pointers`. `packed` is scratch space. */
void operation_of_call(struct operation *operation, const struct cupatch_call *call,
                       struct work *work, struct buffer *packed);
void operation_of_node(struct operation *operation, const struct graph_node *node);

struct operation operation_copy(const struct operation *operation);

/* Whether a launch may begin before the one ahead of it in its stream has ended. */
bool launch_may_overlap(const struct cupatch_call *call);

/* ---- graph_marks.c: marks between the nodes of a graph ---- */

/*
 * A graph's nodes are parted into chains, in each of which a node depends on the one before. A
 * chain has a word. A launch first sets each to GRAPH_BEGUN, and each node then adds one to its
 * own. CUDA runs the launches of one executable graph in turn, so they can share the words.
 */
#define GRAPH_BEGUN 1

struct graph_step {
    void *handle; /* of the node, in the graph that was instantiated */
    int type;
    uint32_t chain;
    uint32_t value;          /* of its chain's word, once it has ended */
    size_t first_dependency; /* in `dependencies`, up to that of the next step */
};

struct graph_plan {
    struct ARRAY(struct graph_step) steps; /* each after all that it depends on */
    struct ARRAY(size_t) dependencies;
    size_t chain_count;
};

static inline size_t step_dependencies_end(const struct graph_plan *plan, size_t step)
{
    return step + 1 < plan->steps.count ? plan->steps.items[step + 1].first_dependency
                                        : plan->dependencies.count;
}

struct graph_marks {
    long users;
    struct graph_plan plan;
    struct mark_page *page;
    uint64_t generation;
    struct ARRAY(uint32_t) words; /* by chain */
    struct check_list checks;     /* follow each node. An update must insert the same */
    bool is_stale;                /* an update has given it nodes in another order */
    struct graph_view *view;      /* the latest, in the hands of the graph's own thread */
};

void graph_marks_add(struct cupatch_call *call);
void graph_marks_remove(struct cupatch_call *call);

/* Once the model has the record of the graph that this thread has instantiated. */
void graph_marks_attach(const struct cupatch_call *call);
void graph_marks_detach(struct graph *graph);

/* With the lock. */
void graph_marks_release(struct graph_marks *marks);

/* ---- graph_views.c: what a marked graph held when it was launched ---- */

struct graph_view {
    long users;
    struct graph_marks *marks;
    unsigned version;
    bool is_whole; /* its nodes can be told apart */
    struct ARRAY(struct viewed_node {
        size_t step;
        struct operation operation;
    }) nodes;                        /* by step; a child graph is several */
    struct passed_pointers pointers; /* of them all, while memory is checked */
};

/* For a launch. NULL if it has no marks. The caller is a user, so their words stay taken. */
struct graph_view *graph_view_of(struct graph *graph, const struct context *context);

/* With the lock. It takes NULL. */
void graph_view_release(struct graph_view *view);

/* ---- follow_ups.c: while memory is checked, the checks' kernels follow work and write its mark
 * ---- */

struct follow_up {
    struct check_list checks;
    struct check_arguments arguments;
};

/* Tells the tools of a launch or a graph, and gives the checks that are to follow it. */
struct follow_up follow_up_prepare(struct context *context, void *stream,
                                   const struct operation *operation,
                                   const struct graph_view *view);

/* Of a launch, or a node. */
struct given_launch operation_given(const struct operation *operation);

/* The arguments of one of the checks. The last writes the mark. */
struct check_arguments follow_up_arguments(const struct follow_up *follow_up, size_t index,
                                           uint64_t word, uint32_t value);

/* False if that mark has not been sent. */
bool follow_up_send(const struct follow_up *follow_up, void *stream, uint64_t word, uint32_t value);

/* Counts kernels as a recording does. Gives the number of a launch, and otherwise 0. */
uint64_t follow_up_count(struct work *work);
void follow_ups_after_fork(void);

/* ---- lanes.c: what has been sent to each stream ---- */

struct sent_work {
    struct operation operation;
    struct call_start began;
    uint64_t earliest; /* it follows all that was sent to its stream before this ticket */
    uint64_t marked;   /* the ticket when its mark had been sent, or NEVER */
    uint64_t number;   /* in its lane, which its mark writes */
    uint64_t launch;
    uint64_t kernel_number; /* as struct given_launch has it */
    struct graph_view *view;
};

/* A lane with nothing pending passes to another stream, so only busy streams take memory. */
struct lane {
    struct lane *next;
    struct mark_page *page; /* NULL while it serves no context */
    uint32_t word;
    struct stream_key {
        uint64_t context, serial; /* of their records; for a per-thread stream, of the thread */
        void *stream;
    } key;
    uint32_t thread;
    atomic_bool is_blocking; /* it and the legacy stream wait for each other */

    unsigned calls;      /* under way */
    struct lock sending; /* keeps its marks in order, and is held across those driver calls */
    uint64_t sent, marked, released; /* the numbers of the last that are */
    uint64_t last_launch;            /* the number of the last work that runs kernels */
    uint64_t last_earliest, last_marked;
    uint64_t lost_overlap; /* the last lost one that may have run before the one ahead of it */
    struct sent_work *ring;
    size_t capacity;
};

struct watched_thread {
    uint64_t serial;
    uint32_t id;

    /* The work of the call under way, if it has a lane. */
    struct lane *lane;
    const struct cupatch_call *sender;
    struct sent_work work;
    atomic_bool has_failed;
    struct buffer packed;
    struct follow_up follow_up;

    /* While stalls are watched: the call that it is in, or NULL. */
    const struct cupatch_call *_Atomic call;
    const struct cupatch_function *function;
    const struct stack *stack;
    uint64_t entered;
};

/* With the lock. */
extern struct lane *watched_lanes;

/* NULL without memory. */
struct watched_thread *thread_watched(void);

/* Start with NULL; NULL ends the walk. */
struct watched_thread *thread_watched_after(const struct watched_thread *thread);

/* With the lock: the number of the last work that has ended; and that of a number, or NULL if it
 * was lost. */
uint64_t lane_done(const struct lane *lane);
const struct sent_work *lane_work(const struct lane *lane, uint64_t number);

/* Around a call that sends something to a stream that runs it. `work` is NULL unless it is work. */
void lane_call_begins(const struct cupatch_call *call, struct work *work);
void lane_call_ends(const struct cupatch_call *call, bool is_pending);
void lane_call_left(const struct cupatch_call *call);

/* With the lock. */
void lanes_close(const struct mark_page *page);

void lanes_init(void);
void lanes_after_fork(void);

/* ---- frees.c ---- */

void frees_add(const struct allocation *allocation);
void frees_add_block(const struct block_change *change);

/* Memory that the model does not keep, such as another process's, may now have a freed address. */
void frees_forget(void);
void frees_after_fork(void);

/* ---- fault.c ---- */

/* The call has returned a sticky error. */
void fault_notice(const struct cupatch_call *call);

/* A tool has met it, as the context or the process ends. */
void fault_notice_late(int status);
void fault_call_left(void);
void fault_after_fork(void);

/* ---- stall.c ---- */

/* 0 while stalls are not watched. */
extern uint64_t stall_time_ns;

/* Around a call that may block. */
void stall_call_begins(const struct cupatch_call *call);
void stall_call_ends(const struct cupatch_call *call);

void stall_start(uint64_t nanoseconds);
void stall_stop(void);
void stall_after_fork(void);

/* ---- words.c: how messages put things ---- */

/* "add(float*, int)<<<4, 32>>> on stream 0, launch 3, from app.c:41 in main()" */
void words_for_suspect(struct buffer *text, const struct suspect_work *suspect);

/* Appends ", in rank 3, process 123 on host". */
void words_for_process(struct buffer *text);

#endif
