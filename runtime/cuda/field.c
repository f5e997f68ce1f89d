#include "cuda/field.h"

#include <string.h>

#include "api/table.h"
#include "base/io.h"

static const struct field absent;

/* `count` if there is none. */
static uint32_t index_of(const char *name, const struct cupatch_member *members, uint32_t count)
{
    uint32_t i = 0;
    while (i < count && (members[i].name[0] != name[0] || strcmp(members[i].name, name) != 0))
        i++;
    return i;
}

struct field field_parameter(const struct cupatch_call *call, const char *name)
{
    const struct cupatch_function *function = call->function;
    return field_argument(call, index_of(name, function->parameters, function->parameter_count));
}

struct field field_element(struct field pointer, size_t index)
{
    char *first = (char *)field_number(pointer);
    if (!first || pointer.type->kind != CUPATCH_POINTER)
        return absent;
    return (struct field){pointer.type->target, first + index * pointer.type->target->size};
}

struct field field_member(struct field outer, const char *name)
{
    if (outer.type && outer.type->kind == CUPATCH_POINTER)
        outer = field_element(outer, 0);
    if (!outer.type || (outer.type->kind != CUPATCH_STRUCT && outer.type->kind != CUPATCH_UNION))
        return absent;
    uint32_t index = index_of(name, outer.type->members, outer.type->count);
    if (index == outer.type->count)
        return absent;
    const struct cupatch_member *member = &outer.type->members[index];
    return (struct field){member->type, (char *)outer.bytes + member->value};
}

struct field field_doubted(struct field pointer)
{
    struct field target = field_element(pointer, 0);
    struct field_room room;
    bool readable = target.type && target.type->size <= sizeof room
                 && read_untrusted(&room, target.bytes, target.type->size) == target.type->size;
    return readable ? target : absent;
}

struct field field_in_room(struct field_room *room, const char *symbol, unsigned index)
{
    *room = (struct field_room){{0}};
    const struct cupatch_function *function = api_find_symbol(symbol, 0);
    const struct cupatch_type *type = function ? function->parameters[index].type->target : NULL;
    return type && type->size <= sizeof *room ? (struct field){type, room} : absent;
}

void field_store(struct field field, uint64_t number)
{
    uint32_t narrow = (uint32_t)number;
    if (field.type && field.type->size == sizeof number)
        memcpy(field.bytes, &number, sizeof number);
    else if (field.type && field.type->size == sizeof narrow)
        memcpy(field.bytes, &narrow, sizeof narrow);
}
