/* Encoding. It runs on every traced call, so the common case is a few fixed-size copies. */
#include "api/values.h"

#include "api/encoded_arguments.h"
#include "base/io.h"
#include "generated/driver.h"

#define TARGET_LIMIT 512 /* bytes from one pointer */
#define ELEMENT_LIMIT 8

struct writer {
    unsigned char *at;
    unsigned char *end;
    bool vouched; /* CUDA has used the pointers, so they lead somewhere */
};

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Copies of a constant size are single moves. For the rest, gcc would turn memcpy into a string
 * instruction that takes longer to start than a whole encoding; memmove stays a call. */
static inline void copy(unsigned char *to, const unsigned char *from, size_t size)
{
    const size_t word = sizeof(uint64_t);
    if (size == word) {
        memcpy(to, from, word);
    } else if (size == sizeof(uint32_t)) {
        memcpy(to, from, sizeof(uint32_t));
    } else if (size > word && size <= 2 * word) {
        memcpy(to, from, word);
        memcpy(to + size - word, from + size - word, word);
    } else {
        memmove(to, from, size);
    }
}

static const void *pointer_at(const void *place)
{
    const void *pointer = NULL;
    memcpy(&pointer, place, sizeof pointer);
    return pointer;
}

/* Success vouches for the first page only: an older caller's struct may be shorter than ours, and
 * a count that CUDA wrote may exceed the caller's array. */
static inline size_t fetch(const struct writer *writer, void *to, const void *from, size_t size)
{
    if (!writer->vouched || (uintptr_t)from % SMALLEST_PAGE + size > SMALLEST_PAGE)
        return read_untrusted(to, from, size);
    copy(to, from, size);
    return size;
}

static size_t room_for_target(const struct writer *writer)
{
    size_t left = (size_t)(writer->end - writer->at);
    return least(left - least(left, sizeof(struct encoded_note)), TARGET_LIMIT);
}

static unsigned char *target_place(const struct writer *writer)
{
    return writer->at + sizeof(struct encoded_note);
}

static void keep_target(struct writer *writer, unsigned parameter, size_t size, bool cut)
{
    struct encoded_note note = {(uint8_t)parameter, cut, (uint16_t)size};
    memcpy(writer->at, &note, sizeof note);
    writer->at += sizeof note + size;
}

/* `capacity` is that of an output buffer, which CUDA may fill without a NUL. */
static void encode_text(struct writer *writer, unsigned parameter, const char *text,
                        size_t capacity)
{
    size_t limit = least(room_for_target(writer), capacity);
    if (!text || limit == 0)
        return;
    /* Text that ends within its first page is copied to its NUL, with no system call. */
    size_t in_page = least(limit, SMALLEST_PAGE - (uintptr_t)text % SMALLEST_PAGE);
    const char *end = writer->vouched ? memchr(text, '\0', in_page) : NULL;
    char *place = (char *)target_place(writer);
    size_t read = fetch(writer, place, text, end ? (size_t)(end - text) + 1 : limit);
    size_t length = strnlen(place, read);
    if (read > 0)
        keep_target(writer, parameter, length, length == read && read < capacity);
}

static inline void encode_elements(struct writer *writer, unsigned parameter, const void *from,
                                   size_t element_size, size_t count)
{
    size_t room = room_for_target(writer);
    if (room == 0)
        return;
    size_t wanted = least(least(count, ELEMENT_LIMIT) * element_size, room);
    size_t size = fetch(writer, target_place(writer), from, wanted);
    if (size > 0 || wanted == 0)
        keep_target(writer, parameter, size, count > ELEMENT_LIMIT || size < count * element_size);
}

/* The value of the parameter that counts another's elements. 0 if it is negative or unreadable. */
static size_t count_in(const struct writer *writer, const struct cupatch_call *call, unsigned index)
{
    const struct cupatch_type *type = call->function->parameters[index].type;
    const void *place = cupatch_argument(call, index);
    uint64_t pointee = 0;
    if (type->kind == CUPATCH_POINTER) {
        const void *pointer = pointer_at(place);
        type = type->target;
        place = &pointee;
        if (pointer)
            fetch(writer, &pointee, pointer, least(type->size, sizeof pointee));
    }
    int64_t count = (int64_t)encoded_integer(type, place);
    return count < 0 ? 0 : (size_t)count;
}

/* Strings and arrays. Kept out of line, so that the common case saves few registers. */
__attribute__((noinline)) static void encode_run(struct writer *writer,
                                                 const struct cupatch_call *call, unsigned index)
{
    const struct cupatch_member *parameter = &call->function->parameters[index];
    const struct cupatch_type *target = parameter->type->target;
    const void *pointer = pointer_at(cupatch_argument(call, index));
    bool counted = parameter->length >= 0;
    size_t count = counted ? count_in(writer, call, (unsigned)parameter->length) : SIZE_MAX;
    if (parameter->type->kind == CUPATCH_STRING)
        encode_text(writer, index, pointer, count);
    else if (target->kind != CUPATCH_STRING)
        encode_elements(writer, index, pointer, target->size, count);
    else if (writer->vouched && count > 0)
        encode_text(writer, index, pointer_at(pointer), SIZE_MAX);
}

static inline void encode_parameter(struct writer *writer, const struct cupatch_call *call,
                                    unsigned index)
{
    const struct cupatch_member *parameter = &call->function->parameters[index];
    const struct cupatch_type *type = parameter->type;
    const void *pointer = pointer_at(cupatch_argument(call, index));
    if (!pointer || (!writer->vouched && parameter->direction != CUPATCH_IN))
        return;
    if (parameter->length >= 0 || type->kind == CUPATCH_STRING
        || type->target->kind == CUPATCH_STRING)
        encode_run(writer, call, index);
    else
        encode_elements(writer, index, pointer, type->target->size, 1);
}

static void encode_result(struct writer *writer, const struct cupatch_call *call)
{
    const struct cupatch_type *type = call->function->result;
    const void *pointer = pointer_at(&call->result);
    if (type->kind == CUPATCH_STRING)
        encode_text(writer, ENCODED_RESULT, pointer, SIZE_MAX);
    else if (type->kind == CUPATCH_STRUCT && pointer)
        encode_elements(writer, ENCODED_RESULT, pointer, type->size, 1);
}

/* Sets a bit of `described` for each parameter that has a direction. */
static inline size_t copy_arguments(const struct cupatch_call *call, unsigned char *bytes,
                                    uint32_t *described)
{
    /* Read once: the compiler must assume that any store to `bytes` changes them. */
    const struct cupatch_member *parameter = call->function->parameters;
    const unsigned char *frame = call->frame;
    const uint16_t *offset = call->offsets;
    size_t used = 0;
    uint32_t bit = 1;
    for (unsigned left = call->function->parameter_count; left > 0; left--, bit <<= 1) {
        size_t size = parameter->type->size;
        if (used + size > API_ENCODED_LIMIT)
            break;
        if (parameter++->direction)
            *described |= bit;
        copy(bytes + used, frame + *offset++, size);
        used += size;
    }
    return used;
}

size_t api_encode_arguments(const struct cupatch_call *call, unsigned char bytes[API_ENCODED_LIMIT])
{
    uint32_t described = 0;
    return copy_arguments(call, bytes, &described);
}

size_t api_encode(const struct cupatch_call *call, unsigned char bytes[API_ENCODED_LIMIT])
{
    const struct cupatch_function *function = call->function;
    bool ran = !(call->flags & (CUPATCH_SKIPPED | CUPATCH_UNWOUND));
    uint32_t described = 0;
    struct writer writer = {
        .at = bytes + copy_arguments(call, bytes, &described),
        .end = bytes + API_ENCODED_LIMIT,
        .vouched = ran && !api_failed(function, call->result),
    };
    for (; described; described &= described - 1)
        encode_parameter(&writer, call, (unsigned)__builtin_ctz(described));
    if (writer.vouched && function->result && function->result->kind != CUPATCH_ENUM)
        encode_result(&writer, call);
    return (size_t)(writer.at - bytes);
}

bool api_failed(const struct cupatch_function *function, uint64_t result)
{
    return function->result && function->result->kind == CUPATCH_ENUM && (uint32_t)result != 0;
}

/* The driver and cudart give these the same numbers. */
bool api_is_sticky(uint64_t result)
{
    uint32_t error = (uint32_t)result;
    return error == CUDA_ERROR_ILLEGAL_ADDRESS || error == CUDA_ERROR_LAUNCH_TIMEOUT
        || error == CUDA_ERROR_ASSERT || error == CUDA_ERROR_TENSOR_MEMORY_LEAK
        || (error >= CUDA_ERROR_HARDWARE_STACK_ERROR && error <= CUDA_ERROR_LAUNCH_FAILED)
        || error == CUDA_ERROR_CONTAINED || error == CUDA_ERROR_MPS_CLIENT_TERMINATED
        || error == CUDA_ERROR_EXTERNAL_DEVICE;
}
