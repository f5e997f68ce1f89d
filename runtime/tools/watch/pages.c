/* The memory that marks are written to. */
#include "api/values.h"
#include "arch/machine.h"
#include "base/signals.h"
#include "cuda/host_pages.h"
#include "cuda/mark_kernel.h"
#include "tools/watch/watch.h"

#define PAGE_BYTES (PAGE_WORDS * sizeof(uint32_t))

struct lock watch_lock;
uint64_t watch_ticket;
struct mark_page *mark_pages;

/* With the lock: the ticket of the last doubt, and `settled` of each context that has no page. */
static uint64_t doubted;
static struct map settled_early;

static struct lock opening;
static atomic_bool has_complained;

void pages_complain(int status)
{
    if (!atomic_exchange(&has_complained, true))
        message("CUPATCH_WATCH cannot follow the GPU's progress (%s); it may list work that has "
                "ended, and miss a stall",
                driver_error(status));
}

/* With the lock. */
static struct mark_page *spare_page(void)
{
    struct mark_page *page = mark_pages;
    while (page && page->context)
        page = page->next;
    if (page || !(page = calloc(1, sizeof *page)))
        return page;
    if (!(page->words = host_pages_new(PAGE_BYTES))) {
        free(page);
        return NULL;
    }
    page->next = mark_pages;
    return mark_pages = page;
}

/* With the lock. The registration has ended with the context. */
static void close_page(struct mark_page *page)
{
    lanes_close(page);
    page->context = NULL;
    page->generation++;
    page->words_used = 0;
    array_clear(&page->spare_words);
}

/* Before the context's first work, and not its first graph: a load waits for running kernels. */
static void *load_kernel(void)
{
    void *module = NULL;
    void *kernel = NULL;
    return cuda.cuModuleLoadData(&module, MARK_KERNEL_PTX) == 0
                && cuda.cuModuleGetFunction(&kernel, module, MARK_KERNEL) == 0
             ? kernel
             : NULL;
}

static void register_page(void *argument)
{
    struct mark_page *page = argument;
    uint64_t address = 0;
    void *kernel = NULL;
    int mode = 0;
    int status = driver_enter_context(page->context, &mode);
    if (status == 0) {
        status = host_pages_register((void *)page->words, PAGE_BYTES, &address);
        kernel = status == 0 ? load_kernel() : NULL;
        driver_leave_context(mode);
    }
    if (status != 0 && !api_is_sticky((unsigned)status))
        pages_complain(status);
    page->device_address = status == 0 ? address : 0;
    page->kernel = kernel;
}

/* Other threads of the context wait for the first: their work would have no marks meanwhile. */
static struct mark_page *open_page(struct context *context, uint64_t id)
{
    HOLD_SIGNALS;
    lock_take(&opening);
    lock_take(&watch_lock);
    struct mark_page *page = context->object.slots[TOOL_WATCH];
    bool is_new = !page || page->context_id != id;
    if (page && is_new) {
        context->object.slots[TOOL_WATCH] = NULL;
        close_page(page);
    }
    if (is_new && (page = spare_page())) {
        page->context = context->object.handle;
        page->context_id = id;
        page->device = context->device;
        page->health = CONTEXT_LIVES;
        page->refused = NEVER;
        page->settled = (uintptr_t)map_get(&settled_early, (uintptr_t)context);
    }
    lock_release(&watch_lock);
    if (page && is_new)
        on_large_stack(register_page, page);
    context->object.slots[TOOL_WATCH] = page;
    lock_release(&opening);
    return page;
}

/* Code that cupatch does not follow may have reset the context, and so ended the registration. */
struct mark_page *page_of(struct context *context)
{
    if (!context)
        return NULL;
    struct mark_page *page = context->host->object.slots[TOOL_WATCH];
    uint64_t id = driver_context_id(context->host->object.handle);
    return page && (page->context_id == id || id == 0) ? page : open_page(context->host, id);
}

bool page_take_word(struct mark_page *page, uint32_t *word)
{
    if (page->spare_words.count > 0)
        *word = page->spare_words.items[--page->spare_words.count];
    else if (page->words_used < PAGE_WORDS)
        *word = page->words_used++;
    else
        return false;
    page->words[*word] = 0;
    return true;
}

void page_return_word(struct mark_page *page, uint32_t word)
{
    array_push(&page->spare_words, word);
}

uint64_t pages_now(void)
{
    lock_take(&watch_lock);
    uint64_t ticket = watch_ticket;
    lock_release(&watch_lock);
    return ticket;
}

void pages_doubt(void)
{
    lock_take(&watch_lock);
    doubted = ++watch_ticket;
    lock_release(&watch_lock);
}

bool page_is_in_doubt(const struct mark_page *page)
{
    return doubted > page->settled;
}

void page_context_created(struct context *context)
{
    lock_take(&watch_lock);
    map_put(&settled_early, (uintptr_t)context, (void *)(uintptr_t)watch_ticket);
    lock_release(&watch_lock);
}

/* A wait for a green context leaves out the rest of its primary one. */
void page_context_waited(struct context *context, uint64_t began)
{
    if (!context || context->host != context)
        return;
    lock_take(&watch_lock);
    struct mark_page *page = context->object.slots[TOOL_WATCH];
    if (!page)
        map_put(&settled_early, (uintptr_t)context, (void *)(uintptr_t)began);
    else if (page->settled < began)
        page->settled = began;
    lock_release(&watch_lock);
}

void page_context_ended(struct context *context)
{
    lock_take(&watch_lock);
    if (context->object.slots[TOOL_WATCH])
        close_page(context->object.slots[TOOL_WATCH]);
    map_put(&settled_early, (uintptr_t)context, NULL);
    lock_release(&watch_lock);
}

void pages_after_fork(void)
{
    watch_lock = opening = (struct lock){0};
    mark_pages = NULL;
    settled_early = (struct map){0};
    doubted = 0;
}
