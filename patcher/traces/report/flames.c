/* The GPU's time by stack: as folded stacks for other tools, and as a flame graph in the page. */
#include "traces/report/pass.h"

#include <inttypes.h>

#include "base/demangle.h"

#define MAX_BOXES 1200
#define NARROWEST 1000 /* a box has at least this part of the whole */
#define ROW_HEIGHT 19
#define MAX_LABEL 100
#define MAX_TITLE 300

/* ---- Adding up ---- */

struct call_node *flame_at(struct profile_pass *pass, const struct stack *stack, const char *work)
{
    work = work ? work : SUMMARY_UNNAMED_KERNEL;
    const char *name = map_get(&pass->work_names, (uintptr_t)work);
    if (!name && (name = map_intern(&pass->profile->names, work)))
        map_put(&pass->work_names, (uintptr_t)work, (void *)name);
    struct call_node *node = name ? call_tree_work(pass->job->flames, stack, name) : NULL;
    pass->profile->failed |= !node;
    return node ? node : &pass->spare_node;
}

static uint64_t weight_of(const struct report_job *job, const struct call_node *node)
{
    return job->has_gpu_times ? node->gpu_ns : node->launches;
}

static void describe_node(struct buffer *out, const struct call_node *node, bool in_full)
{
    if (node->place)
        (in_full ? describe_place : describe_place_by_name)(out, node->place);
    else
        (in_full ? describe_kernel : describe_kernel_briefly)(out, node->work);
}

/* ---- Folded stacks ---- */

/* The format has no way to quote its separator, so that is escaped as a control character is. */
static void put_frame(struct buffer *out, const struct call_node *node)
{
    struct buffer name = {0};
    describe_node(&name, node, true);
    for (const char *at = buffer_text(&name); *at;) {
        size_t length = strcspn(at, ";");
        buffer_append(out, at, length);
        buffer_puts(out, at[length] ? "\\x3b" : "");
        at += length + (at[length] != '\0');
    }
    out->failed |= name.failed;
    buffer_free(&name);
}

static void put_folded(const struct report_job *job, struct buffer *out, output_drain *drain,
                       void *context)
{
    const struct call_node *nodes = job->flames->nodes.items;
    struct ARRAY(const struct call_node *) path = {0};
    ARRAY_EACH (leaf, &job->flames->nodes) {
        if (weight_of(job, leaf) == 0)
            continue;
        array_clear(&path);
        for (const struct call_node *node = leaf; node != nodes; node = &nodes[node->parent])
            array_push(&path, node);
        for (size_t i = path.count; i-- > 0;) {
            put_frame(out, path.items[i]);
            buffer_putc(out, i > 0 ? ';' : ' ');
        }
        buffer_printf(out, "%" PRIu64 "\n", weight_of(job, leaf));
        out->failed |= path.failed;
        drain(context);
    }
    array_free(&path);
}

static void explain_folded(const struct report_job *job)
{
    if (job->working > 0 && !job->has_stacks)
        message("the trace has no stacks, so only kernels are named: " HOW_TO_GET_STACKS);
    if (job->working > 0 && !job->has_gpu_times)
        message("the trace has no GPU times, so the numbers count launches; see CUPATCH_GPU_TIME");
    else if (job->untimed > 0)
        message("%zu of the %zu processes that sent work have no GPU times, and are left out",
                job->untimed, job->working);
}

bool report_folded(struct trace_inputs *inputs, const struct selection *selection,
                   const struct report_output *output, bool *has_calls, struct error *error)
{
    struct report_options options = {.selection = *selection};
    struct call_tree flames = {0};
    struct report_job job = {.inputs = inputs, .options = &options, .flames = &flames};
    bool done = job_read(&job, error);
    if (done) {
        put_folded(&job, output->out, output->drain, output->context);
        progress_clear(&inputs->progress);
        explain_folded(&job);
    }
    *has_calls = job.spread.total.calls.table != NULL;
    job_free(&job);
    call_tree_free(&flames);
    return done;
}

/* ---- The flame graph. It hangs from the top, and needs no script. ---- */

struct flame_box {
    uint64_t weight; /* with its children's */
    uint64_t start;
    uint64_t filled; /* by the children that have been placed */
    uint32_t row;
};

struct flame_graph {
    const struct report_job *job;
    const struct call_node *nodes;
    struct ARRAY(struct flame_box) boxes; /* by node */
    struct ARRAY(uint32_t) shown;
    uint32_t rows;
};

/* Of equal weights a parent comes first, so no box is kept without its parent. */
static int heaviest_first(const void *left, const void *right, void *context)
{
    const struct flame_graph *graph = context;
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    uint64_t of_a = graph->boxes.items[a].weight;
    uint64_t of_b = graph->boxes.items[b].weight;
    return of_a != of_b ? (of_a < of_b ? 1 : -1) : (a > b) - (a < b);
}

static void lay_out(struct flame_graph *graph)
{
    struct flame_box *boxes = graph->boxes.items;
    for (size_t node = graph->boxes.count - 1; node > 0; node--) {
        boxes[node].weight += weight_of(graph->job, &graph->nodes[node]);
        boxes[graph->nodes[node].parent].weight += boxes[node].weight;
    }
    for (uint32_t node = 1; node < graph->boxes.count; node++)
        if (boxes[node].weight > boxes[0].weight / NARROWEST)
            array_push(&graph->shown, node);
    if (graph->shown.count > 0)
        qsort_r(graph->shown.items, graph->shown.count, sizeof(uint32_t), heaviest_first, graph);
    graph->shown.count = MIN(graph->shown.count, MAX_BOXES);
    ARRAY_EACH (node, &graph->shown) {
        struct flame_box *box = &boxes[*node];
        struct flame_box *parent = &boxes[graph->nodes[*node].parent];
        box->start = parent->start + parent->filled;
        box->row = parent->row + 1;
        parent->filled += box->weight;
        graph->rows = MAX(graph->rows, box->row);
    }
}

static void put_box(struct buffer *out, const struct flame_graph *graph, uint32_t number)
{
    const struct call_node *node = &graph->nodes[number];
    const struct flame_box *box = &graph->boxes.items[number];
    uint64_t whole = graph->boxes.items[0].weight;
    struct buffer name = {0};
    buffer_printf(out, "<div class=\"%s\" style=\"left:%.3f%%;width:%.3f%%;top:%upx\" title=\"",
                  !node->place            ? "work"
                  : node->place->is_users ? "own"
                                          : "other",
                  100 * (double)box->start / (double)whole,
                  100 * (double)box->weight / (double)whole, (box->row - 1) * ROW_HEIGHT);
    describe_node(&name, node, true);
    page_put_text(out, buffer_text(&name), MAX_TITLE);
    if (graph->job->has_gpu_times)
        buffer_printf(out, "&#10;%s", time_text(box->weight).text);
    else
        buffer_printf(out, "&#10;%" PRIu64 " launch%s", box->weight, box->weight == 1 ? "" : "es");
    buffer_printf(out, ", %s\">", share_text(box->weight, whole).text);
    buffer_truncate(&name, 0);
    describe_node(&name, node, false);
    page_put_text(out, buffer_text(&name), MAX_LABEL);
    buffer_puts(out, "</div>\n");
    buffer_free(&name);
}

void flame_graph_print(struct buffer *out, const struct report_job *job)
{
    struct flame_graph graph = {job, .nodes = job->flames->nodes.items};
    if (job->has_stacks && graph.nodes && array_extend(&graph.boxes, job->flames->nodes.count))
        lay_out(&graph);
    if (graph.shown.count > 0) {
        buffer_printf(out, "<h2>%s by stack</h2>\n<div id=\"flames\" style=\"height:%upx\">\n",
                      job->has_gpu_times ? "GPU time" : "Launches", graph.rows * ROW_HEIGHT);
        ARRAY_EACH (node, &graph.shown)
            put_box(out, &graph, *node);
        buffer_puts(out,
                    "</div>\n<p class=\"note\">Callers are above. Your lines are blue, and the "
                    "GPU's work is orange. Point at a box for its figures. Narrow boxes and "
                    "libraries' native frames are left out; an export to .folded has them.</p>\n");
    }
    out->failed |= graph.boxes.failed || graph.shown.failed;
    array_free(&graph.boxes);
    array_free(&graph.shown);
}
