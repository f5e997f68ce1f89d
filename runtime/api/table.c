#include "api/table.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/packed.h"
#include "base/text.h"

#define VERSIONS_PER_MAJOR 1000

int api_newest_version(void)
{
    return PACKED_NEWEST_VERSION;
}

static bool is_prefix_and_capital(const char *name, const char *prefix)
{
    return text_starts_with(name, prefix) && name[strlen(prefix)] >= 'A'
        && name[strlen(prefix)] <= 'Z';
}

enum cupatch_api api_of_name(const char *name)
{
    /* Not literals: the linker makes those the ends of other strings, in pages all over. */
    static const struct {
        char text[sizeof "__cuda"];
        uint8_t api;
    } prefixes[] = {
        {"cuda", CUPATCH_RUNTIME_API},
        {"__cuda", CUPATCH_RUNTIME_API},
        {"nvrtc", CUPATCH_NVRTC_API},
        {"cu", CUPATCH_DRIVER_API},
    };
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (name[0] == prefixes[i].text[0] && is_prefix_and_capital(name, prefixes[i].text))
            return prefixes[i].api;
    }
    return 0;
}

/* The first of `count` sorted texts that is not less than `text`. */
static size_t lower_bound(const char *text, const char *(*text_at)(size_t), size_t count)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = (low + count) / 2;
        if (strcmp(text_at(middle), text) < 0)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

static const char *row_symbol(size_t index)
{
    return index < PACKED_ROW_COUNT ? packed_text + packed_rows[index].symbol : NULL;
}

static const char *answer_name(size_t index)
{
    return index < PACKED_ANSWER_COUNT ? packed_text + packed_answers[index].name : NULL;
}

static bool is_text(const char *found, const char *text)
{
    return found && strcmp(found, text) == 0;
}

/* How far `version` lies from the row's releases; INT_MAX if the row cannot serve it. */
static int distance(const struct packed_row *row, int version)
{
    if (row->api != CUPATCH_RUNTIME_API)
        return 0;
    if (version / VERSIONS_PER_MAJOR != row->first_version / VERSIONS_PER_MAJOR)
        return INT_MAX;
    if (version < row->first_version)
        return row->first_version - version;
    return version > row->last_version ? version - row->last_version : 0;
}

/* The newest row, if every release that has the symbol gives it the same signature. */
static const struct cupatch_function *find_unchanged(const char *symbol, size_t first)
{
    size_t end = first;
    for (; is_text(row_symbol(end), symbol); end++) {
        if (packed_rows[end].signature != packed_rows[first].signature)
            return NULL;
    }
    return end > first ? unpack_row(end - 1) : NULL;
}

const struct cupatch_function *api_find_symbol(const char *symbol, int version)
{
    size_t best = 0;
    int nearest = INT_MAX;
    size_t first = lower_bound(symbol, row_symbol, PACKED_ROW_COUNT);
    if (version == 0)
        return find_unchanged(symbol, first);
    for (size_t i = first; is_text(row_symbol(i), symbol); i++) {
        if (distance(&packed_rows[i], version) < nearest) {
            nearest = distance(&packed_rows[i], version);
            best = i;
        }
    }
    return nearest < INT_MAX ? unpack_row(best) : NULL;
}

const struct cupatch_function *api_find_resolved(const char *name, int version, bool per_thread)
{
    const struct packed_answer *plain = NULL;
    const struct packed_answer *twin = NULL;
    size_t first = lower_bound(name, answer_name, PACKED_ANSWER_COUNT);
    for (size_t i = first; is_text(answer_name(i), name); i++) {
        const struct packed_answer *answer = &packed_answers[i];
        if (answer->version > version)
            break;
        *(packed_rows[answer->row].flags & CUPATCH_PER_THREAD ? &twin : &plain) = answer;
    }
    const struct packed_answer *chosen = per_thread && twin ? twin : plain;
    return chosen ? unpack_row(chosen->row) : NULL;
}

int api_sole_version(const struct cupatch_function *function)
{
    const int first_resolver = 11030;
    int version = 0;
    bool has_rival = false;
    size_t first = lower_bound(function->name, answer_name, PACKED_ANSWER_COUNT);
    for (size_t i = first; is_text(answer_name(i), function->name); i++) {
        const struct packed_answer *answer = &packed_answers[i];
        if (packed_rows[answer->row].flags & CUPATCH_PER_THREAD)
            continue;
        if (answer->version <= first_resolver)
            has_rival = false;
        if (is_text(row_symbol(answer->row), function->symbol))
            version = answer->version;
        else
            has_rival = true;
    }
    return has_rival ? 0 : version;
}

uint32_t api_traits_of(const char *name, enum meaning *meaning)
{
    size_t i = lower_bound(name, row_symbol, PACKED_ROW_COUNT);
    while (row_symbol(i) && text_starts_with(row_symbol(i), name)
           && !is_text(packed_text + packed_rows[i].name, name))
        i++;
    bool found = row_symbol(i) && text_starts_with(row_symbol(i), name);
    if (meaning)
        *meaning = found ? packed_rows[i].meaning : MEANING_UNKNOWN;
    return found ? packed_rows[i].traits : 0;
}

enum meaning meaning_of_symbol(const char *symbol)
{
    char name[128];
    enum meaning meaning = MEANING_UNKNOWN;
    snprintf(name, sizeof name, "%.*s", (int)api_name_length(symbol), symbol);
    api_traits_of(name, &meaning);
    return meaning;
}

bool api_has_symbol(const char *symbol)
{
    return is_text(row_symbol(lower_bound(symbol, row_symbol, PACKED_ROW_COUNT)), symbol);
}

size_t api_symbol_count(void)
{
    return PACKED_SYMBOL_COUNT;
}

const char *api_symbol_at(size_t index)
{
    return row_symbol(packed_symbols[index]);
}

size_t api_name_length(const char *symbol)
{
    static const char stream_suffixes[][sizeof "_ptsz"] = {"_ptsz", "_ptds"};
    size_t length = strlen(symbol);
    size_t suffix = strlen(stream_suffixes[0]);
    for (size_t i = 0; i < COUNT_OF(stream_suffixes); i++) {
        if (length > suffix && strcmp(symbol + length - suffix, stream_suffixes[i]) == 0)
            length -= suffix;
    }
    size_t digits = length;
    while (digits > 0 && symbol[digits - 1] >= '0' && symbol[digits - 1] <= '9')
        digits--;
    bool versioned = digits < length && digits > 2 && text_starts_with(symbol + digits - 2, "_v");
    return versioned ? digits - 2 : length;
}

const struct cupatch_type *api_error_type(enum cupatch_api api)
{
    bool known = api >= CUPATCH_DRIVER_API && api <= CUPATCH_NVRTC_API;
    return known ? unpack_type(packed_error_types[api]) : NULL;
}

bool api_row_at(size_t index, struct api_row *row)
{
    if (index >= PACKED_ROW_COUNT)
        return false;
    *row = (struct api_row){
        .function = unpack_row(index),
        .first_version = packed_rows[index].first_version,
        .last_version = packed_rows[index].last_version,
    };
    return true;
}
