/* The order of instructions is ignored: a register that ever holds the address always may. */
#include "cubin/internal.h"

#include <string.h>

#include "base/map.h"

#define MAX_DESTINATIONS 4

/* Their result may be an address in the same variable. */
static const char *const arithmetic[] = {"mov",  "cvta", "cvt",  "add", "addc", "sub",
                                         "subc", "mad",  "selp", "and", "or",   "xor",
                                         "shl",  "shr",  "min",  "max"};
static const char *const reading[] = {"ld", "ldu", "prefetch", "setp"};
static const char *const writing[] = {"st", "atom", "red"};

struct ptx_instruction {
    struct ptx_text opcode;
    struct ptx_text destinations[MAX_DESTINATIONS]; /* the names in its first operand */
    size_t destination_count;
    bool as_address, as_value; /* how it uses one of the holders */
};

static bool is_among(struct ptx_text token, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (ptx_is(token, words[i]))
            return true;
    }
    return false;
}

static bool is_name(struct ptx_text token)
{
    char first = *token.start;
    return first == '%' || first == '_' || first == '$'
        || ((first | 0x20) >= 'a' && (first | 0x20) <= 'z');
}

/* Labels, a guard and the braces of blocks come before it. */
static bool find_opcode(struct ptx_text *rest, struct ptx_text *opcode)
{
    for (bool in_guard = false; ptx_next_code_token(rest, opcode);) {
        bool is_label = rest->size > 0 && *rest->start == ':';
        if (is_name(*opcode) && !in_guard && !is_label)
            return true;
        in_guard = *opcode->start == '@' || (in_guard && *opcode->start == '!');
    }
    return false;
}

static bool next_instruction(struct ptx_text *rest, const struct map *holders,
                             struct ptx_instruction *instruction)
{
    *instruction = (struct ptx_instruction){.destination_count = 0};
    if (!find_opcode(rest, &instruction->opcode))
        return false;
    bool in_first = true;
    bool in_vector = false;
    bool in_address = false;
    for (struct ptx_text token; ptx_next_code_token(rest, &token) && *token.start != ';';) {
        char mark = *token.start;
        in_vector = mark == '{' || (in_vector && mark != '}');
        in_address = mark == '[' || (in_address && mark != ']');
        in_first &= mark != ',' || in_vector;
        if (!is_name(token))
            continue;
        if (in_first && instruction->destination_count < MAX_DESTINATIONS)
            instruction->destinations[instruction->destination_count++] = token;
        if (map_get(holders, ptx_key(token)))
            *(in_address ? &instruction->as_address : &instruction->as_value) = true;
    }
    return true;
}

/* `grown` is set if it finds new holders of the address. */
static enum variable_use follow(struct ptx_text body, struct map *holders, bool *grown)
{
    enum variable_use use = VARIABLE_ONLY_READ;
    for (struct ptx_instruction each; next_instruction(&body, holders, &each);) {
        if (!(each.as_address || each.as_value)
            || is_among(each.opcode, reading, COUNT_OF(reading)))
            continue;
        if (each.as_address && is_among(each.opcode, writing, COUNT_OF(writing)))
            return VARIABLE_WRITTEN;
        if (!is_among(each.opcode, arithmetic, COUNT_OF(arithmetic))) {
            use = VARIABLE_ESCAPES;
            continue;
        }
        for (size_t i = 0; i < each.destination_count; i++) {
            uintptr_t key = ptx_key(each.destinations[i]);
            *grown |= !map_get(holders, key);
            if (!map_put(holders, key, holders))
                return VARIABLE_WRITTEN;
        }
    }
    return use;
}

static enum variable_use use_in_function(struct ptx_text body, struct ptx_text name)
{
    struct map holders = {0};
    bool grown = map_put(&holders, ptx_key(name), &holders);
    enum variable_use use = grown ? VARIABLE_ONLY_READ : VARIABLE_WRITTEN;
    while (grown && use != VARIABLE_WRITTEN) {
        grown = false;
        use = follow(body, &holders, &grown);
    }
    map_free(&holders);
    return use;
}

enum variable_use ptx_variable_use(struct ptx_text ptx, struct ptx_text name)
{
    enum variable_use most = VARIABLE_ONLY_READ;
    struct ptx_variable variable;
    struct ptx_function function;
    for (struct ptx_text rest = ptx; ptx_next_variable(&rest, &variable);)
        most = ptx_mentions(variable.value, name) ? VARIABLE_ESCAPES : most;
    for (struct ptx_text rest = ptx; ptx_next_function(&rest, &function);) {
        enum variable_use use =
            ptx_mentions(function.body, name) ? use_in_function(function.body, name) : most;
        most = use > most ? use : most;
    }
    return most;
}
