#include "traces/diff/internal.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/text.h"

static bool is_compared(struct digester *digester, const struct cupatch_function *function)
{
    return !digester_facts(digester, function)->one_sided
        && selects_function(&digester->selector, function);
}

void counts_add_counted(struct summary *counts, struct digester *digester,
                        const struct trace *trace)
{
    struct trace_count count;
    for (size_t cursor = 0; trace_next_count(trace, &cursor, &count);) {
        if (is_compared(digester, count.function))
            summary_call(counts, count.function->symbol)->count += count.calls;
    }
}

void counts_add_call(struct summary *counts, struct digester *digester,
                     const struct trace_call *call)
{
    const struct api_encoded_call *encoded = &call->encoded;
    if (!digester_facts(digester, encoded->function)->counted
        || !is_compared(digester, encoded->function))
        return;
    struct summary_row *row = summary_call(counts, encoded->function->symbol);
    row->count += !call->counted;
    row->errors += encoded->returned && api_failed(encoded->function, encoded->result);
}

static bool has_whole_counts(const struct coverage *coverage)
{
    const struct trace_facts *facts = &coverage->facts;
    return !trace_lacks_end(facts) && facts->dropped_calls == 0;
}

static void print_count(struct buffer *out, char mark, const struct summary_row *row)
{
    buffer_printf(out, "%c %6" PRIu64 "  ", mark, row->count);
    text_escape(out, row->name);
    if (row->errors > 0)
        buffer_printf(out, ", of which %" PRIu64 " failed", row->errors);
    buffer_putc(out, '\n');
}

uint64_t counts_compare(struct traced_run *a, struct traced_run *b, struct buffer *differences)
{
    if (!has_whole_counts(a->coverage) || !has_whole_counts(b->coverage))
        return 0;
    const struct summary_row *row = NULL;
    for (size_t cursor = 0; (row = map_next(&b->counts.calls, &cursor, NULL));)
        summary_call(&a->counts, row->name);
    struct ARRAY(struct summary_row) rows = {0};
    for (size_t cursor = 0; (row = map_next(&a->counts.calls, &cursor, NULL));)
        array_push(&rows, *row);
    if (rows.count > 0)
        qsort(rows.items, rows.count, sizeof *rows.items, summary_rows_by_name);

    uint64_t calls = 0;
    ARRAY_EACH (own, &rows) {
        const struct summary_row *other = summary_call(&b->counts, own->name);
        calls += own->count;
        if (own->count != other->count || own->errors != other->errors) {
            print_count(differences, '-', own);
            print_count(differences, '+', other);
        }
    }
    if (rows.failed || a->counts.spare.count > 0 || b->counts.spare.count > 0)
        a->failure = ENOMEM;
    array_free(&rows);
    return calls;
}
