/* Work as a hook is told of it: cudart's too, which the tools never decode. */
#include "cuda/field.h"
#include "model/internal.h"

static uint64_t address_of(const struct copy_end *end)
{
    return end->type == CU_MEMORYTYPE_ARRAY ? 0 : copy_start(end);
}

/* An array is a handle, and the lists of a batch have a direction. */
static uint64_t address_in_role(const struct cupatch_call *call, enum role role)
{
    struct field field = field_argument(call, parameter_with(call->function, role));
    if (!field.type || field.type->kind == CUPATCH_HANDLE)
        return 0;
    bool is_list = call->function->parameters[parameter_with(call->function, role)].direction;
    return field_number(is_list ? field_doubted(field) : field);
}

/* The driver's memsets count in values, and take one right before the count. */
static uint64_t bytes_named(const struct cupatch_call *call)
{
    const struct cupatch_function *function = call->function;
    bool is_flat = !has_role(function, ROLE_WIDTH);
    unsigned at = parameter_with(function, is_flat ? ROLE_SIZE : ROLE_WIDTH);
    struct field count = field_argument(call, at);
    if (!count.type)
        return 0;
    uint64_t bytes = 0;
    bool is_list = count.type->kind == CUPATCH_POINTER;
    bool is_readable = is_list && call->result == 0 && field_doubted(count).type;
    for (size_t i = 0; is_readable && i < number_argument(call, at + 1); i++)
        bytes += field_number(field_element(count, i));
    uint64_t each =
        function->api == CUPATCH_DRIVER_API ? function->parameters[at - 1].type->size : 1;
    return is_list ? bytes
                   : field_number(count) * each * (is_flat ? 1 : number_in_role(call, ROLE_HEIGHT));
}

/* A cudart that fails to start unloads the driver, which only a fresh lookup notices. */
static bool can_ask_driver(const struct cupatch_call *call)
{
    model_find_driver();
    return call->function->api == CUPATCH_DRIVER_API || contexts_first || model_function("cuInit");
}

struct cupatch_work work_summary(struct work *work)
{
    const struct cupatch_call *call = work->call;
    const struct context *context =
        call->result == 0 && can_ask_driver(call) ? work_context(work) : NULL;
    struct cupatch_work summary = {
        .kind = work->kind,
        .captured = call->result == 0 && work_state(work) == STREAM_CAPTURES,
        .device = context ? context->device : NO_DEVICE,
        .context = context ? context->object.handle : NULL,
        .stream = work->stream,
        .kernel = work_name(work),
        .graph = work->kind == CUPATCH_WORK_GRAPH ? pointer_argument(call, 0) : NULL,
    };
    if (work->kind == CUPATCH_WORK_COPY && call->function->api == CUPATCH_DRIVER_API) {
        for (size_t i = call->result == 0 ? copy_count(call) : 0; i-- > 0;) {
            struct copy copy;
            copy_of_call(call, i, &copy);
            summary.destination = address_of(&copy.to);
            summary.source = address_of(&copy.from);
            summary.bytes += copy_bytes(&copy);
        }
    } else if (work->kind == CUPATCH_WORK_COPY || work->kind == CUPATCH_WORK_MEMSET) {
        summary.destination = address_in_role(call, ROLE_DESTINATION);
        summary.source = address_in_role(call, ROLE_SOURCE);
        summary.bytes = bytes_named(call);
    }
    return summary;
}
