#include "traces/report/pass.h"

/* ---- Work ---- */

static void count_time(struct profile_pass *pass, const struct trace_gpu *gpu)
{
    struct summary_row *row = gpu->kind == CUPATCH_WORK_LAUNCH
                                ? kernel_row(pass, gpu->kernel)
                                : summary_call(pass->selected, gpu->function->symbol);
    row->timed++;
    row->gpu_ns += gpu->duration;
    if (gpu->direction != COPY_DIRECTIONS)
        pass->selected->memory.copies[gpu->direction].gpu_ns += gpu->duration;
}

static void note_source(struct profile *profile, const struct trace_gpu *gpu)
{
    profile->whole_graphs += gpu->kind == CUPATCH_WORK_GRAPH;
    if (gpu->exact || gpu->kind != CUPATCH_WORK_LAUNCH)
        return;
    add_occurrence(&profile->by_events, gpu->duration, 0);
    profile->event_cost_ns += MIN(gpu->duration, EVENT_MAX_US * UINT64_C(1000));
    profile->short_by_events += gpu->duration < SHORT_KERNEL_US * UINT64_C(1000);
}

static void add_startup_kernel(struct profile *profile, const struct trace_gpu *gpu)
{
    const char *name = map_intern(&profile->names, gpu->kernel);
    uint64_t *sum =
        name ? owning_map_at(&profile->startup_gpu_ns, (uintptr_t)name, sizeof *sum) : NULL;
    profile->failed |= !sum;
    if (sum)
        *sum += gpu->duration;
}

/* The tag says whether it is selected. */
void devices_send_work(struct profile_pass *pass, struct played_work *work)
{
    const struct trace_gpu *gpu = &work->gpu;
    uint64_t start = gpu->start + pass->selector.shift;
    launches_now(pass)->timed_kernels += gpu->kind == CUPATCH_WORK_LAUNCH;
    launches_now(pass)->timed_graphs += gpu->kind == CUPATCH_WORK_GRAPH;
    work->tag = ranges_select(&pass->ranges) && selects_function(&pass->selector, gpu->function)
             && selects_span(pass->selector.selection, start, start + gpu->duration);
    if (!work->tag)
        return;
    pass->ranges.gpu_ns += gpu->duration;
    line_of(pass, work->stack)->gpu_ns += gpu->duration;
    if (pass->job->flames)
        flame_at(pass, work->stack, name_of_work(&pass->notes, gpu))->gpu_ns += gpu->duration;
    note_source(pass->profile, gpu);
    if (gpu->kernel && phase_at(pass, pass->now) == PHASE_STARTUP)
        add_startup_kernel(pass->profile, gpu);
    if (pass->selected)
        count_time(pass, gpu);
}

/* NULL unless the job wants series. */
static struct series *series_of(struct profile_pass *pass, struct series **series, int device,
                                uint64_t from, uint64_t to)
{
    if (!*series && pass->job->wants_series && (*series = malloc(sizeof **series))) {
        from = MAX(from, pass->from);
        series_init(*series, from, MAX(MIN(to, pass->to), from));
        (*series)->process = pass->job->processes.count - 1;
        (*series)->device = device;
    }
    return *series;
}

/* A filter hides work, and so would make gaps where there are none. */
static void note_gap(struct profile_pass *pass, uint64_t idle_since, uint64_t end,
                     const struct played_work *work)
{
    const struct trace_gpu *next = &work->gpu;
    struct profile *profile = pass->profile;
    uint64_t start = MAX(MAX(idle_since, pass->selected_since), pass->bounds[PHASE_STEADY]);
    start = MAX(start, pass->from);
    if (end < start || end - start < LONG_GAP_NS || pass->selector.selection->filter)
        return;
    add_occurrence(&profile->gaps, end - start, 0);
    if (end - start <= profile->longest_gap.ns)
        return;
    const char *name = next->kernel ? next->kernel : next->function->symbol;
    profile->longest_gap =
        (struct gpu_gap){start, end - start, map_intern(&profile->names, name),
                         stack_users_place(work->stack), pass->job->processes.count - 1};
}

void devices_start_work(struct profile_pass *pass, const struct played_work *work)
{
    const struct trace_gpu *gpu = &work->gpu;
    if (!work->tag || gpu->device < 0 || gpu->device >= MEMORY_DEVICES)
        return;
    struct device_profile *device = &pass->devices[gpu->device];
    uint64_t start = gpu->start + pass->selector.shift;
    uint64_t end = start + gpu->duration;
    if (device->had_work)
        note_gap(pass, device->busy_until, start, work);
    device->had_work = true;
    if (series_of(pass, &device->busy_series, gpu->device, pass->bounds[PHASE_STEADY],
                  pass->bounds[PHASE_SHUTDOWN]))
        series_add_time(device->busy_series, MAX(start, device->busy_until), end);
    cover(pass, TIME_BUSY, &device->busy_until, start, end);
    device->busy_until = MAX(device->busy_until, end);
    if (pass->ranges.wanted)
        cover_host(pass, TIME_WALL, start, end);
}

/* ---- Memory ---- */

/* Accounts for what a device has held since its last change. */
static void settle_memory(struct profile_pass *pass, int index)
{
    struct device_profile *device = &pass->devices[index];
    const struct trace_memory *memory = &device->memory;
    if (pass->selected
        && (selects_now(pass) || device->memory_selected_ns != pass->ranges.selected_ns)) {
        struct device_memory *totals = &pass->selected->memory.devices[index];
        *totals = (struct device_memory){memory->in_use, MAX(totals->peak_bytes, memory->in_use),
                                         memory->unfreed_allocations, memory->unfreed_bytes};
    }
    if (memory->in_use > 0 && series_of(pass, &device->memory_series, index, 0, NO_END))
        series_raise(device->memory_series, device->memory_since, pass->now, memory->in_use);
    device->memory_since = pass->now;
    device->memory_selected_ns = pass->ranges.selected_ns;
}

void devices_add_memory(struct profile_pass *pass, const struct trace_event *event)
{
    const struct trace_memory *memory = &event->memory;
    memory_lines_add_allocation(pass, event);
    settle_memory(pass, memory->device);
    pass->devices[memory->device].memory = *memory;
    settle_memory(pass, memory->device);
}

/* ---- At the end ---- */

static void keep_series(struct series_set *set, struct series *series)
{
    if (series)
        series_keep(set, series);
    free(series);
}

void devices_finish(struct profile_pass *pass)
{
    size_t used = 0;
    for (int i = 0; i < MEMORY_DEVICES; i++) {
        settle_memory(pass, i);
        used += pass->devices[i].had_work;
        keep_series(&pass->job->busy_series, pass->devices[i].busy_series);
        keep_series(&pass->job->memory_series, pass->devices[i].memory_series);
    }
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++)
        pass->process->phases[phase].ns[TIME_BUSY] /= MAX(used, 1);
    pass->job->most_devices = MAX(pass->job->most_devices, used);
}
