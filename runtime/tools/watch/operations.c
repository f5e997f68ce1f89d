/* What is kept of a call or a graph's node, to describe it if it never ends. */
#include "base/signals.h"
#include "tools/watch/watch.h"

/* No address lies outside these. */
#define LOWEST_ADDRESS 0x10000
#define HIGHEST_ADDRESS (UINT64_C(1) << 57)

/* As many as the usual 4 KiB of parameters can hold. */
#define POINTER_LIMIT 512

/* A signal handler that left malloc would leave it locked. */
__attribute__((noinline)) static void push_rarely(struct operation *operation,
                                                  struct passed_pointer pointer)
{
    HOLD_SIGNALS;
    array_push(&operation->pointers, pointer);
}

static void add_pointer(struct operation *operation, struct passed_pointer pointer)
{
    size_t count = operation->pointers.count;
    bool may_be_null = !pointer.address && pointer.parameter >= 0 && pointer.offset < 0;
    if ((pointer.address < LOWEST_ADDRESS && !may_be_null) || pointer.address >= HIGHEST_ADDRESS
        || count == POINTER_LIMIT)
        return;
    if (count < operation->pointers.capacity)
        operation->pointers.items[operation->pointers.count++] = pointer;
    else
        push_rarely(operation, pointer);
}

/* Parameters have no types here, and frameworks pass their pointers inside structs. */
static void find_pointers(struct operation *operation, const struct parameter_layout *layout,
                          const char *packed)
{
    for (size_t i = 0; i < layout->count; i++) {
        struct cubin_parameter place = layout->places[i];
        for (uint32_t at = 0; at + sizeof(uint64_t) <= place.size; at += sizeof(uint64_t)) {
            struct passed_pointer pointer = {
                .parameter = (int32_t)i,
                .offset = place.size == sizeof(uint64_t) ? -1 : (int32_t)at,
            };
            memcpy(&pointer.address, packed + place.offset + at, sizeof pointer.address);
            add_pointer(operation, pointer);
        }
    }
}

static void take_launch(struct operation *operation, struct work *work, struct buffer *packed)
{
    struct kernel *kernel = work_kernel(work);
    const struct parameter_layout *layout = kernel ? kernel_parameters(kernel) : NULL;
    const struct cupatch_launch *launch = work_launch(work);
    operation->kind = OPERATION_KERNEL;
    operation->name = launch->name;
    memcpy(operation->grid, launch->grid, sizeof operation->grid);
    memcpy(operation->block, launch->block, sizeof operation->block);
    operation->shared_bytes = launch->shared_bytes;
    buffer_truncate(packed, 0);
    if (layout && layout->size >= packed->capacity) {
        HOLD_SIGNALS;
        buffer_reserve(packed, layout->size);
    }
    if (layout && parameters_pack(packed, layout, launch->arguments, launch->extra))
        find_pointers(operation, layout, packed->data);
}

void operation_of_call(struct operation *operation, const struct cupatch_call *call,
                       struct work *work, struct buffer *packed)
{
    enum meaning meaning = meaning_of(call->function);
    bool waits = meaning == MEANING_WAITS_FOR_EVENT || meaning == MEANING_CALLS_BACK;
    operation->kind = meaning == MEANING_LAUNCHES_GRAPH ? OPERATION_GRAPH
                    : waits                             ? OPERATION_WAIT
                                                        : OPERATION_OTHER;
    operation->name = call->function->name;
    operation->stack = stack_here();
    array_clear(&operation->pointers);
    if (work && work->kind == CUPATCH_WORK_LAUNCH)
        take_launch(operation, work, packed);
}

static void take_kernel_node(struct operation *operation, const struct graph_node *node)
{
    struct kernel *kernel = node->has_arguments ? object_of(KIND_KERNEL, node->launch.func) : NULL;
    const struct parameter_layout *layout = kernel ? kernel->parameters : NULL;
    operation->kind = OPERATION_KERNEL;
    operation->name = node->name;
    memcpy(operation->grid, &node->launch.gridDimX, sizeof operation->grid);
    memcpy(operation->block, &node->launch.blockDimX, sizeof operation->block);
    operation->shared_bytes = node->launch.sharedMemBytes;
    if (layout && layout->size == node->arguments.size)
        find_pointers(operation, layout, node->arguments.data);
}

void operation_of_node(struct operation *operation, const struct graph_node *node)
{
    operation->stack = node->stack;
    if (node->type == CU_GRAPH_NODE_TYPE_KERNEL) {
        take_kernel_node(operation, node);
        return;
    }
    operation->kind = OPERATION_OTHER;
    operation->name = node->type == CU_GRAPH_NODE_TYPE_MEMCPY ? "a copy" : "a memset";
    add_pointer(operation, (struct passed_pointer){node->copy.from.place, PARAMETER_SOURCE, -1});
    add_pointer(operation, (struct passed_pointer){node->copy.to.place, PARAMETER_DESTINATION, -1});
}

struct operation operation_copy(const struct operation *operation)
{
    struct operation copy = *operation;
    memset(&copy.pointers, 0, sizeof copy.pointers);
    ARRAY_EACH (pointer, &operation->pointers)
        array_push(&copy.pointers, *pointer);
    return copy;
}

/* CUDA does not say that a mark between two such launches keeps them apart. */
bool launch_may_overlap(const struct cupatch_call *call)
{
    const CUlaunchConfig *config = (const void *)number_in_role(call, ROLE_CONFIG);
    for (unsigned i = 0; config && config->attrs && i < config->numAttrs; i++) {
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            && config->attrs[i].value.programmaticStreamSerializationAllowed)
            return true;
    }
    return false;
}
