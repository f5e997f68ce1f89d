#include "cuda/copies.h"

#include <string.h>

#define MEMSET_ARGUMENTS 5 /* at most, before the stream */

/* Unlike cuPointerGetAttribute, this one takes pageable memory without an error. */
uint64_t address_attribute(uint64_t address, int attribute)
{
    uint64_t value = 0;
    void *answer = &value;
    return cuda.cuPointerGetAttributes(1, &attribute, &answer, address) == 0 ? value : 0;
}

static void place_end(struct copy_end *end)
{
    uint64_t type = end->type == CU_MEMORYTYPE_UNIFIED
                      ? address_attribute(end->place, CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
                      : 0;
    end->type = type ? (int)type : end->type;
}

void copy_place_ends(struct copy *copy)
{
    place_end(&copy->from);
    place_end(&copy->to);
}

static uint64_t place_by_type(int type, const void *host, uint64_t device, const void *array)
{
    return type == CU_MEMORYTYPE_HOST  ? (uintptr_t)host
         : type == CU_MEMORYTYPE_ARRAY ? (uintptr_t)array
                                       : device;
}

/* `side` is src or dst. */
#define END_OF(shape, side, z, height)                                                             \
    {                                                                                              \
        (shape)->side##MemoryType,                                                                 \
            place_by_type((shape)->side##MemoryType, (shape)->side##Host, (shape)->side##Device,   \
                          (shape)->side##Array),                                                   \
            (shape)->side##XInBytes, (shape)->side##Y, z, (shape)->side##Pitch, height             \
    }

struct copy copy_of_shape(const CUDA_MEMCPY3D *shape)
{
    return (struct copy){END_OF(shape, src, shape->srcZ, shape->srcHeight),
                         END_OF(shape, dst, shape->dstZ, shape->dstHeight), shape->WidthInBytes,
                         shape->Height, shape->Depth};
}

struct copy copy_of_memset(const CUDA_MEMSET_NODE_PARAMS *fill)
{
    struct copy_end to = {CU_MEMORYTYPE_DEVICE, fill->dst, .pitch = fill->pitch};
    return (struct copy){.to = to, bytes_times(fill->width, fill->elementSize), fill->height, 1};
}

/* It takes (to, value, count), or (to, pitch, value, width, height). */
struct copy copy_of_memset_words(const struct cupatch_function *function, const uint64_t *arguments)
{
    bool has_rows = has_role(function, ROLE_HEIGHT);
    unsigned width = parameter_with(function, has_rows ? ROLE_WIDTH : ROLE_SIZE);
    return copy_of_memset(&(CUDA_MEMSET_NODE_PARAMS){
        .dst = arguments[0],
        .pitch = has_rows ? arguments[1] : 0,
        .elementSize = function->parameters[width - 1].type->size,
        .width = arguments[width],
        .height = has_rows ? arguments[width + 1] : 1,
    });
}

struct copy copy_of_memset_call(const struct cupatch_call *call)
{
    uint64_t arguments[MEMSET_ARGUMENTS];
    for (unsigned i = 0; i < MEMSET_ARGUMENTS; i++)
        arguments[i] = number_argument(call, i);
    return copy_of_memset_words(call->function, arguments);
}

uint64_t copy_reach(const struct copy_end *end, uint64_t width, uint64_t row, uint64_t layer)
{
    uint64_t rows =
        bytes_plus(bytes_times(bytes_plus(end->z, layer), end->height), bytes_plus(end->y, row));
    return bytes_plus(bytes_times(rows, end->pitch), bytes_plus(end->x, width));
}

/* A copy between peers is laid out as any other. The first versions, with 32-bit
 * addresses, fail. */
static struct copy copy_of_any_shape(struct field shape)
{
    const CUDA_MEMCPY2D *flat = shape.bytes;
    if (shape.type && shape.type->size == sizeof *flat)
        return (struct copy){END_OF(flat, src, 0, 0), END_OF(flat, dst, 0, 0), flat->WidthInBytes,
                             flat->Height, 1};
    return shape.type && shape.type->size == sizeof(CUDA_MEMCPY3D) ? copy_of_shape(shape.bytes)
                                                                   : (struct copy){.width = 0};
}

static struct copy_end end_of_operand(const CUmemcpy3DOperand *operand, const struct copy *copy,
                                      uint64_t element)
{
    const CUoffset3D *offset = &operand->op.array.offset;
    if (operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY)
        return (struct copy_end){CU_MEMORYTYPE_ARRAY, (uintptr_t)operand->op.array.array,
                                 offset->x * element, offset->y, .z = offset->z};
    size_t row = operand->op.ptr.rowLength;
    size_t rows = operand->op.ptr.layerHeight;
    return (struct copy_end){CU_MEMORYTYPE_UNIFIED, operand->op.ptr.ptr,
                             .pitch = row ? row * element : copy->width,
                             .height = rows ? rows : copy->height};
}

/* An operation counts in the elements of its array, if it has one. */
static struct copy copy_of_operation(const CUDA_MEMCPY3D_BATCH_OP *operation)
{
    const CUmemcpy3DOperand *operand =
        operation->src.type == CU_MEMCPY_OPERAND_TYPE_ARRAY ? &operation->src : &operation->dst;
    CUDA_ARRAY3D_DESCRIPTOR array = {0};
    uint64_t bits = 8;
    if (operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY
        && cuda.cuArray3DGetDescriptor_v2(&array, operand->op.array.array) == 0)
        bits = array_element_bits((unsigned)array.Format, array.NumChannels);
    struct copy copy = {.width = operation->extent.width * bits / 8,
                        .height = operation->extent.height,
                        .depth = operation->extent.depth};
    copy.from = end_of_operand(&operation->src, &copy, bits / 8);
    copy.to = end_of_operand(&operation->dst, &copy, bits / 8);
    return copy;
}

/* The value of a parameter, or of its element in a batch. */
static inline uint64_t number_at(const struct cupatch_call *call, enum role role, size_t index,
                                 bool batch)
{
    struct field field = field_argument(call, parameter_with(call->function, role));
    return field_number(batch ? field_element(field, index) : field);
}

/* An array is followed by its offset. A bare "src" or "dst" may be anywhere. */
static inline struct copy_end end_of_line(const struct cupatch_call *call, enum role role,
                                          size_t index, bool batch)
{
    unsigned at = parameter_with(call->function, role);
    const struct cupatch_member *parameter = &call->function->parameters[at];
    struct copy_end end = {CU_MEMORYTYPE_UNIFIED, .place = number_at(call, role, index, batch)};
    if (parameter->type->kind == CUPATCH_HANDLE) {
        end.type = CU_MEMORYTYPE_ARRAY;
        end.x = number_argument(call, at + 1);
    } else if (!batch && parameter->name[strlen("src")]) {
        end.type =
            parameter->type->kind == CUPATCH_POINTER ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    }
    return end;
}

static bool has_list_of_sizes(const struct cupatch_call *call)
{
    struct field sizes = field_argument(call, parameter_with(call->function, ROLE_SIZE));
    return sizes.type && sizes.type->kind == CUPATCH_POINTER;
}

/* A list of operations comes after its count, and one of sizes before it. */
size_t copy_count(const struct cupatch_call *call)
{
    if (parameter_with(call->function, ROLE_OPERATIONS) == 1)
        return number_argument(call, 0);
    return has_list_of_sizes(call)
             ? number_argument(call, parameter_with(call->function, ROLE_SIZE) + 1)
             : 1;
}

void copy_of_call(const struct cupatch_call *call, size_t index, struct copy *copy)
{
    if (has_role(call->function, ROLE_SOURCE)) {
        bool batch = has_list_of_sizes(call);
        copy->from = end_of_line(call, ROLE_SOURCE, index, batch);
        copy->to = end_of_line(call, ROLE_DESTINATION, index, batch);
        copy->width = number_at(call, ROLE_SIZE, index, batch);
        copy->height = copy->depth = 1;
        return;
    }
    const CUDA_MEMCPY3D_BATCH_OP *operations = (const void *)number_in_role(call, ROLE_OPERATIONS);
    *copy = operations
              ? copy_of_operation(&operations[index])
              : copy_of_any_shape(output_field(call, parameter_with(call->function, ROLE_SHAPE)));
}
