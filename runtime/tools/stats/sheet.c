#include "tools/stats/sheet.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/privilege.h"
#include "base/signals.h"
#include "format/saved_source/saved_source.h"
#include "tools/output/mapping.h"

#define LEAST_ROOM 256

static struct output *output;
static bool as_json;

/* With the lock, except as sheet.h says. */
static struct sheet {
    struct sheet_section {
        struct map by_key;
        struct map by_name;
        struct tallies tallies;
        size_t room, room_end; /* the blanks after its rows */
    } sections[SECTION_COUNT];
    struct map names;
    char *_Atomic text;
    _Atomic size_t size;
    void *pin; /* keeps the file's lock, should the program close the descriptor */
    pid_t process;
    _Atomic bool opened, closed;
    _Atomic uint64_t printed; /* a hash */
} sheet;

/* The digits go in one store, so that no end of the process can split them. */
__attribute__((no_sanitize("thread"))) static void write_digits(char *place, uint64_t value)
{
    *(volatile cell_text *)place = sheet_text_digits(value);
}

/* A thread that another has overtaken, with a newer value or a new text, writes again. */
static void show(struct cell *cell)
{
    for (char *place = NULL; (place = cell->digits);) {
        uint64_t value = cell->value;
        write_digits(place, value);
        if (atomic_fetch_add(&cell->value, 0) == value && cell->digits == place)
            return;
    }
}

void cell_add(struct cell *cell, uint64_t amount)
{
    if (amount > 0) {
        cell->value += amount;
        show(cell);
    }
}

void cell_add_roughly(struct cell *cell, uint64_t amount)
{
    const unsigned exact_bits = 10;
    uint64_t before = atomic_fetch_add(&cell->value, amount);
    if ((before ^ (before + amount)) > before >> exact_bits)
        show(cell);
}

void cell_set(struct cell *cell, uint64_t value)
{
    if (cell->digits && cell->value != value)
        write_digits(cell->digits, value);
    atomic_store_explicit(&cell->value, value, memory_order_relaxed);
}

/* No cell is at the start of a text, so an offset of 0 marks a column that is not in use. */
static void place_cells(struct tally *tally, char *base)
{
    for (struct cell *cell = tally->cells; cell < tally->cells + TALLY_COLUMNS; cell++) {
        cell->digits = cell->offset > 0 ? base + cell->offset : NULL;
        show(cell);
    }
}

static void *map(void *address, size_t size, int flags, int fd)
{
    return mapping_new(address, size, flags, fd, 0);
}

/* Threads may still be about to store into the text. From now on that does not reach the file. */
static void cut_off_text(void)
{
    if (sheet.text && output->file.regular)
        map(sheet.text, sheet.size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
}

/* Room is blanks in a file, and zeros for a stream, which does not get it. It grows with the
 * section, so the text is laid out only a few times. */
static void append_section(struct buffer *text, enum section id)
{
    struct sheet_section *section = &sheet.sections[id];
    sheet_text_open_section(text, as_json, id);
    size_t start = text->size;
    ARRAY_EACH (tally, &section->tallies)
        sheet_text_row(text, as_json, id, *tally, tally == section->tallies.items);
    section->room = text->size;
    size_t size = LEAST_ROOM + (text->size - start) / 2;
    char *room = buffer_extend(text, size);
    if (room && output->file.regular)
        memset(room, ' ', size);
    section->room_end = text->size;
}

/* Sets errno. */
static char *keep(const struct buffer *text)
{
    if (!output->file.regular) {
        char *copy = map(NULL, text->size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
        return copy ? memcpy(copy, text->data, text->size) : NULL;
    }
    if (!output_write_at(output, text->data, text->size, 0)) {
        output_stop(output);
        return NULL;
    }
    sheet.pin = sheet.pin ? sheet.pin : map(NULL, 1, MAP_SHARED, output->file.fd);
    return map(NULL, text->size, MAP_SHARED, output->file.fd);
}

static void lay_out(void)
{
    struct buffer text = {0};
    sheet_text_begin(&text, as_json);
    for (enum section id = 0; id < SECTION_COUNT; id++)
        append_section(&text, id);
    sheet_text_end(&text, as_json);

    cut_off_text();
    char *kept = text.failed ? NULL : keep(&text);
    if (kept) {
        sheet.text = kept;
        sheet.size = text.size;
        for (enum section id = 0; id < SECTION_COUNT; id++) {
            ARRAY_EACH (tally, &sheet.sections[id].tallies)
                place_cells(*tally, kept);
        }
    } else {
        sheet.closed = true;
        if (output->state == OUTPUT_OPEN)
            message("CUPATCH_STATS: no running totals can be kept: %m; the totals are right only "
                    "if the program ends through exit");
    }
    buffer_free(&text);
}

static void add_row(enum section id, struct tally *tally)
{
    struct sheet_section *section = &sheet.sections[id];
    struct buffer row = {0};
    sheet_text_row(&row, as_json, id, tally, section->tallies.count == 1);
    char *place = sheet.text + section->room;
    if (!row.failed && row.size <= section->room_end - section->room
        && (output->file.regular ? output_write_at(output, row.data, row.size, section->room)
                                 : memcpy(place, row.data, row.size) != NULL)) {
        section->room += row.size;
        place_cells(tally, place);
    } else {
        lay_out();
    }
    buffer_free(&row);
}

void sheet_init(struct output *given, bool json)
{
    output = given;
    output->file.mapped = true;
    as_json = json;
    mapping_prepare();
}

void sheet_open(void)
{
    if (sheet.opened || output->state != OUTPUT_OPEN)
        return;
    HOLD_SIGNALS;
    global_lock();
    sheet.process = getpid();

    /* Whoever can cut a mapped file short can end the program. */
    sheet.closed |= privileged() && output->file.regular;
    if (!sheet.opened && !sheet.closed)
        lay_out();
    sheet.opened = true;
    global_unlock();
}

static struct tally *new_tally(enum section id, const char *name, bool unknown)
{
    struct sheet_section *section = &sheet.sections[id];
    struct tally *tally = malloc(sizeof *tally);
    if (tally)
        *tally = (struct tally){.name = name, .unknown = unknown};
    if (!tally || !array_push(&section->tallies, tally)) {
        free(tally);
        return NULL;
    }
    map_put(&section->by_name, (uintptr_t)name, tally);
    if (sheet.text && !sheet.closed)
        add_row(id, tally);
    return tally;
}

struct tally *sheet_tally(enum section id, uintptr_t key, const char *name, bool unknown)
{
    struct sheet_section *section = &sheet.sections[id];
    struct tally *tally = map_get(&section->by_key, key);
    if (tally)
        return tally;
    HOLD_SIGNALS;
    global_lock();
    name = map_intern(&sheet.names, name);
    if (name && !(tally = map_get(&section->by_name, (uintptr_t)name)))
        tally = new_tally(id, name, unknown);
    map_put(&section->by_key, key, tally);
    global_unlock();
    return tally;
}

const struct tallies *sheet_tallies(enum section id)
{
    return &sheet.sections[id].tallies;
}

/* A child of vfork shares the text, and a failed exec may be tried again. A text only grows, and
 * its size is published after it. */
void sheet_print(void)
{
    size_t size = sheet.size;
    const char *text = sheet.text;
    if (size == 0 || sheet.closed || output->file.regular || sheet.process != getpid())
        return;
    uint64_t hash = content_hash(text, size);
    if (atomic_exchange(&sheet.printed, hash) == hash)
        return;
    for (size_t at = 0, length = 0; at < size; at += length + 1) {
        if ((length = strnlen(text + at, size - at)) > 0)
            output_write(output, text + at, length);
    }
}

void sheet_replace(const struct buffer *text)
{
    global_lock();
    sheet.closed = true;
    cut_off_text();
    global_unlock();
    if (!output->file.regular)
        output_write(output, text->data, text->size);
    else if (!output_write_at(output, text->data, text->size, 0)
             || ftruncate(output->file.fd, (off_t)text->size) != 0)
        output_stop(output);
}

void sheet_after_fork(void)
{
    cut_off_text();
    if (sheet.pin)
        mapping_free(sheet.pin, 1);
    memset(&sheet, 0, sizeof sheet);
}
