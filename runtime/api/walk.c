#include "api/walk.h"

#include "api/encoded_arguments.h"

#define DEPTH_LIMIT 8

uint64_t api_value_integer(const struct api_value *value)
{
    return value->size >= value->type->size ? encoded_integer(value->type, value->bytes) : 0;
}

const char *api_enum_name(const struct cupatch_type *type, int64_t value)
{
    for (size_t i = 0; type->members && i < type->count; i++) {
        if ((int32_t)type->members[i].value == (int32_t)value)
            return type->members[i].name;
    }
    return NULL;
}

/* Before a value moves on to its next sibling: an enum is remembered. */
static void note_selector(struct api_value *value)
{
    if (value->type && value->type->kind == CUPATCH_ENUM) {
        value->selector = value->type;
        value->selection = (int64_t)api_value_integer(value);
    }
}

static void move_to(struct api_value *value, const struct cupatch_member *member,
                    const unsigned char *bytes, size_t available)
{
    value->name = member->name ? member->name : "";
    value->type = member->type;
    value->bytes = bytes;
    value->size = member->type->size < available ? member->type->size : available;
}

bool api_walk_argument(const struct api_encoded_call *call, unsigned index, struct api_value *value)
{
    *value = (struct api_value){0};
    if (index >= call->function->parameter_count)
        return false;
    size_t offset = 0;
    for (unsigned i = 0; i <= index; i++) {
        const struct cupatch_member *parameter = &call->function->parameters[i];
        if (!parameter->type || parameter->type->size > call->size - offset)
            return false;
        note_selector(value);
        move_to(value, parameter, call->bytes + offset, parameter->type->size);
        offset += value->size;
    }
    return true;
}

/* Gives `target` the bytes that were stored for a parameter. */
static bool find_note(const struct api_encoded_call *call, unsigned parameter,
                      struct api_target *target)
{
    size_t offset = 0;
    for (unsigned i = 0; i < call->function->parameter_count; i++) {
        const struct cupatch_type *type = call->function->parameters[i].type;
        offset += type ? type->size : call->size;
    }
    for (struct encoded_note note; offset + sizeof note <= call->size; offset += note.size) {
        memcpy(&note, call->bytes + offset, sizeof note);
        offset += sizeof note;
        if (note.parameter == parameter && note.size <= call->size - offset) {
            target->run.bytes = call->bytes + offset;
            target->run.size = note.size;
            target->cut = note.cut != 0;
            return true;
        }
    }
    return false;
}

bool api_walk_target(const struct api_encoded_call *call, unsigned index, struct api_target *target)
{
    struct api_value *run = &target->run;
    if (!api_walk_argument(call, index, run))
        return false;
    uint32_t direction = call->function->parameters[index].direction;
    run->output = (direction & CUPATCH_OUT) != 0;
    if (run->type->kind != CUPATCH_STRING)
        run->type = run->type->kind == CUPATCH_POINTER ? run->type->target : NULL;
    return direction && run->type && find_note(call, index, target);
}

bool api_walk_result(const struct api_encoded_call *call, struct api_target *target)
{
    const struct cupatch_type *type = call->function->result;
    target->run = (struct api_value){.name = "", .type = type, .output = true};
    return type && (type->kind == CUPATCH_STRING || type->kind == CUPATCH_STRUCT)
        && find_note(call, ENCODED_RESULT, target);
}

bool api_walk_element(const struct api_value *outer, const struct cupatch_type *element_type,
                      size_t index, struct api_value *element)
{
    size_t size = element_type ? element_type->size : 0;
    if (size == 0 || outer->depth >= DEPTH_LIMIT || index >= (outer->size + size - 1) / size)
        return false;
    size_t rest = outer->size - index * size;
    *element = *outer;
    element->name = "";
    element->type = element_type;
    element->bytes += index * size;
    element->size = rest < size ? rest : size;
    element->depth++;
    return true;
}

static bool is_capital(char letter)
{
    return letter >= 'A' && letter <= 'Z';
}

/* Looks for a word, ignoring case, and gives the text after it; else NULL. */
static const char *after_word(const char *text, const char *word, size_t length)
{
    for (; *text; text++) {
        size_t same = 0;
        while (same < length && text[same] && (text[same] | ' ') == (word[same] | ' '))
            same++;
        if (same == length)
            return text + length;
    }
    return NULL;
}

/* How well `clusterDim` fits `CLUSTER_DIMENSION`: the letters of its words that occur there in
 * order, less those of its other words. */
static int likeness(const char *field, const char *selection)
{
    int score = 0;
    for (size_t length = 0; *field; field += length) {
        for (length = 1; field[length] && !is_capital(field[length]);)
            length++;
        const char *rest = after_word(selection, field, length);
        score += rest ? (int)length : -(int)length;
        selection = rest ? rest : selection;
    }
    return score;
}

/* An enum's name for a value, without the words that start all of them. */
static const char *distinct_name(const struct cupatch_type *type, int64_t value)
{
    const char *name = api_enum_name(type, value);
    size_t shared = name ? strlen(name) : 0;
    for (size_t i = 0; name && i < type->count; i++) {
        const char *other = type->members[i].name;
        while (other && strncmp(name, other, shared) != 0)
            shared--;
    }
    while (shared > 0 && !is_capital(name[shared]))
        shared--;
    return name ? name + shared : "";
}

/* Of fields that share an offset, the one that is named like the value of the enum before them. */
static const struct cupatch_member *selected(const struct cupatch_member *fields, size_t count,
                                             const struct api_value *context)
{
    const struct cupatch_type *selector = context->selector;
    const char *selection = selector ? distinct_name(selector, context->selection) : "";
    const struct cupatch_member *best = NULL;
    int best_score = 0;
    for (size_t i = 0; i < count; i++) {
        int score = fields[i].name ? likeness(fields[i].name, selection) : 0;
        if (score > best_score) {
            best = &fields[i];
            best_score = score;
        }
    }
    return best;
}

static const struct cupatch_member *next_member(const struct api_value *outer, unsigned *cursor,
                                                const struct api_value *previous)
{
    const struct cupatch_member *first = &outer->type->members[*cursor];
    size_t count = 1;
    while (*cursor + count < outer->type->count && first[count].value == first->value)
        count++;
    *cursor += count;
    if (count == 1)
        return first;
    if (outer->type->kind == CUPATCH_UNION)
        return selected(first, count, outer);
    /* An anonymous union: its first member is the field that older releases had there. */
    const struct cupatch_member *member = selected(first, count, previous);
    return member ? member : first;
}

bool api_walk_field(const struct api_value *outer, unsigned *cursor, struct api_value *field)
{
    bool has_fields = outer->type->kind == CUPATCH_STRUCT || outer->type->kind == CUPATCH_UNION;
    if (!has_fields || !outer->type->members || outer->depth >= DEPTH_LIMIT)
        return false;
    note_selector(field);
    while (*cursor < outer->type->count) {
        const struct cupatch_member *member = next_member(outer, cursor, field);
        if (!member || !member->name || !member->type || (uint64_t)member->value >= outer->size)
            continue;
        move_to(field, member, outer->bytes + member->value, outer->size - (size_t)member->value);
        field->output = outer->output;
        field->depth = outer->depth + 1;
        return true;
    }
    return false;
}
