/* CUPATCH_MEMCHECK: its start and end, and the calls that it follows. */
#include "tools/memcheck/memcheck.h"

#include <link.h>

#include "settings/run.h"

struct memcheck_options memcheck_options;

static bool has_stats;

static int is_pytorch(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    return strstr(object->dlpi_name, "libc10_cuda") != NULL;
}

static void explain_pytorch(void)
{
    static atomic_flag is_done = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&is_done) || !dl_iterate_phdr(is_pytorch, NULL)
        || pytorch_has_backend())
        return;
    const char *value = getenv(PYTORCH_NO_CACHE);
    if (value && strcmp(value, "0") != 0)
        message("memcheck: PyTorch's caching allocator is off, by %s=%s, so that each tensor is "
                "guarded; that is slower, and CUDA graphs need it to be 0",
                PYTORCH_NO_CACHE, value);
    else
        message("memcheck: PyTorch's caching allocator is on, so its segments are guarded, and "
                "not its tensors; %s=1 turns it off",
                PYTORCH_NO_CACHE);
}

static void allocating(struct cupatch_call *call, const struct allocation *wanted)
{
    explain_pytorch();
    allocation_offered(call, wanted);
}

static void *work_begin(struct work *work)
{
    accesses_check(work);
    return NULL;
}

/* ---- Other calls ---- */

static bool allocates(enum meaning meaning)
{
    return meaning == MEANING_ALLOCATES || meaning == MEANING_ALLOCATES_IN_STREAM
        || meaning == MEANING_ALLOCATES_MANAGED || meaning == MEANING_CREATES_ARRAY
        || meaning == MEANING_CREATES_PHYSICAL;
}

static bool wants(void *context, const struct cupatch_function *function)
{
    (void)context;
    enum meaning meaning = meaning_of(function);
    return function->api == CUPATCH_DRIVER_API && meaning != MEANING_UNKNOWN
        && (allocates(meaning) || meaning == MEANING_FREES || meaning == MEANING_GETS_POOL
            || meaning == MEANING_INITIALIZES || meaning == MEANING_WAITS
            || meaning == MEANING_ACCESSES_MEMORY || meaning == MEANING_RETAINS_PHYSICAL
            || has_trait(function, TRAIT_LOCATES | TRAIT_OF_IPC_MEMORY | TRAIT_OPENS_TO_PEERS
                                       | TRAIT_BINDS_TEXTURE));
}

static void enter(void *context, struct cupatch_call *call)
{
    (void)context;
    if (has_trait(call->function, TRAIT_OF_IPC_MEMORY))
        ipc_answer(call);
    else if (meaning_of(call->function) == MEANING_ACCESSES_MEMORY)
        accesses_check_word(call);
    else if (meaning_of(call->function) == MEANING_RETAINS_PHYSICAL)
        disguise_physical(call);
}

static void check_at_exit(void)
{
    for (struct edge_table *table = edge_tables; table; table = table->next)
        edges_check_last(table);
}

/* The driver shuts down in an exit handler that cuInit adds. This one then runs right before it. */
static void arrange_last_check(void)
{
    static atomic_flag is_arranged = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&is_arranged) && atexit(check_at_exit) != 0)
        message("CUPATCH_MEMCHECK: there is no room for an exit handler, so no last check");
}

/* Such a pool can be exported, or is not of plain device memory. */
static bool makes_special_pool(const struct cupatch_call *call)
{
    struct field properties = field_argument(call, 1);
    return meaning_of(call->function) == MEANING_GETS_POOL
        && (number_member(properties, "handleTypes") != 0
            || number_member(properties, "allocType") == CU_MEM_ALLOCATION_TYPE_MANAGED
            || number_argument(call, 2) == CU_MEM_ALLOCATION_TYPE_MANAGED);
}

static void leave(void *context, struct cupatch_call *call)
{
    (void)context;
    const struct cupatch_function *function = call->function;
    if (meaning_of(function) == MEANING_FREES)
        allocation_freed(call);
    if (has_trait(function, TRAIT_BINDS_TEXTURE) && call->result != 0)
        disguise_explain_texture(call);
    if (!call_succeeded(call))
        return;
    if (meaning_of(function) == MEANING_INITIALIZES)
        arrange_last_check();
    else if (allocates(meaning_of(function)))
        allocation_made(call);
    else if (has_trait(function, TRAIT_OF_IPC_MEMORY) && has_trait(function, TRAIT_CREATES))
        checks_count_placement(PLACED_UNGUARDED);
    else if (has_trait(function, TRAIT_LOCATES))
        disguise_location(call);
    else if (has_trait(function, TRAIT_OPENS_TO_PEERS))
        placement_open_to_peers();
    else if (waits_for_context(function))
        retire_freed();
    else if (makes_special_pool(call))
        allocations_leave_pools();
}

/* ---- Objects, and the process ---- */

/* Before its first work: the load of a kernel waits for those that run. */
static void context_created(struct context *context)
{
    arrange_last_check();
    edge_table_of(context->host);
}

static void ending(struct cuda_object *object)
{
    if (object->kind == KIND_CONTEXT)
        edges_check_last(object->slots[TOOL_MEMCHECK]);
}

static void ended(struct cuda_object *object)
{
    if (object->kind == KIND_CONTEXT)
        edges_end(atomic_exchange(&object->slots[TOOL_MEMCHECK], NULL));
}

static void call_left(const struct cupatch_call *call)
{
    (void)call;
    lock_abandon(&memcheck_lock);
    retire_call_left();
}

static void after_fork(void)
{
    guards_after_fork();
    placement_after_fork();
    edges_after_fork();
    retire_after_fork();
    ipc_after_fork();
}

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    if (!memcheck_parse(settings_text(settings, SETTING_MEMCHECK), &memcheck_options.side, error)
        || !memcheck_align_parse(settings_text(settings, SETTING_MEMCHECK_ALIGN),
                                 &memcheck_options.alignment, error))
        return TOOL_FAILED;
    if (memcheck_options.side == GUARD_NONE)
        return TOOL_OFF;
    if (settings_text(settings, SETTING_RECORD))
        return error_set(error, "CUPATCH_MEMCHECK: a recording cannot hold its guards; unset it or "
                                "CUPATCH_RECORD");
    has_stats = settings_text(settings, SETTING_STATS);
    checks_are_on = true;
    return TOOL_STARTED;
}

static void stop(void)
{
    uint64_t placed[PLACEMENTS];
    mailboxes_collect();
    checks_read_placements(placed);
    if (has_stats || (!edge_tables && placed[PLACED_UNGUARDED] == 0))
        return;
    struct buffer text = {0};
    memcheck_describe(&text, checks_error_count(), placed);
    message_flush(&text);
    buffer_free(&text);
}

const struct tool memcheck_tool = {
    .setting = SETTING_MEMCHECK,
    .needs_driver = true,
    .stays = true,
    .start = start,
    .stop = stop,
    .after_fork = after_fork,
    .observer = {.place = CUPATCH_INSIDE, .wants = wants, .enter = enter, .exit = leave},
    .call_left = call_left,
    .context_created = context_created,
    .ending = ending,
    .ended = ended,
    .allocating = allocating,
    .freeing = allocation_freeing,
    .check_of = edges_check_of,
    .launch_given = accesses_note_launch,
    .faulted = error_in_fault,
    .work_kinds = WORK_BIT(COPY) | WORK_BIT(MEMSET),
    .work_begin = work_begin,
};
