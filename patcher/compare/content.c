#include "compare/internal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "files/file_io.h"

#define PIECE_LIMIT 65536 /* a longer line is compared in pieces, and ignored by its first */
#define CONTEXT_LINES 3
#define SHOWN_BYTES 160
#define HEX_BYTES 16

struct compared_file {
    int fd;
    bool failed;
    char block[2 * PIECE_LIMIT + 1];
    size_t start, end; /* what is unread in the block */
    bool drained;

    const char *piece;
    size_t size; /* 0 at the end of the file */
    uint64_t offset;
    uint64_t line; /* as an editor counts them: by line feeds */
    uint64_t line_feeds;
    bool inside_line; /* the line goes on after this piece */
    bool ignoring;
    uint64_t ignored_lines;
};

struct recent_lines {
    char lines[CONTEXT_LINES][SHOWN_BYTES + 1];
    size_t sizes[CONTEXT_LINES];
    uint64_t count;
    bool binary;
};

static void refill(struct compared_file *side)
{
    if (side->drained || side->end - side->start >= PIECE_LIMIT)
        return;
    memmove(side->block, side->block + side->start, side->end - side->start);
    side->end -= side->start;
    side->start = 0;
    while (!side->drained && side->end < PIECE_LIMIT) {
        ssize_t count = read(side->fd, side->block + side->end, 2 * PIECE_LIMIT - side->end);
        side->failed = count < 0;
        side->drained = count <= 0;
        side->end += count > 0 ? (size_t)count : 0;
    }
    side->block[side->end] = '\0';
}

/* A progress bar ends each of its states with a lone carriage return. */
static const char *find_line_end(const char *text, size_t size, bool at_return)
{
    if (!at_return)
        return memchr(text, '\n', size);
    for (size_t i = 0; i < size; i++)
        if (text[i] == '\n' || (text[i] == '\r' && (i + 1 == size || text[i + 1] != '\n')))
            return text + i;
    return NULL;
}

/* `ignore` is NULL where nothing is to be dropped. */
static void next_piece(struct compared_file *side, const struct ignore *ignore)
{
    do {
        refill(side);
        size_t available = side->end - side->start;
        available = available < PIECE_LIMIT ? available : PIECE_LIMIT;
        side->offset += side->size;
        side->piece = side->block + side->start;
        const char *end = find_line_end(side->piece, available, ignore != NULL);
        side->size = end ? (size_t)(end + 1 - side->piece) : available;
        side->start += side->size;
        side->line = side->line_feeds + 1;
        side->line_feeds += end && *end == '\n';
        if (ignore && !side->inside_line) {
            side->ignoring = side->size > 0 && ignore_matches(ignore, side->piece, side->size);
            side->ignored_lines += side->ignoring;
        }
        side->inside_line = !end;
    } while (side->ignoring && side->size > 0);
}

static void remember(struct recent_lines *recent, const struct compared_file *side)
{
    size_t slot = recent->count++ % CONTEXT_LINES;
    memcpy(recent->lines[slot], side->piece, side->size < SHOWN_BYTES ? side->size : SHOWN_BYTES);
    recent->sizes[slot] = side->size;
    recent->binary = recent->binary || memchr(side->piece, '\0', side->size);
}

static void show_line(struct buffer *out, char mark, const char *line, size_t size, size_t from)
{
    char text[SHOWN_BYTES + 1] = "";
    bool cut = size - from > SHOWN_BYTES;
    size_t length = cut ? SHOWN_BYTES : size - from;
    bool ends = length > 0 && line[from + length - 1] == '\n';
    memcpy(text, line + from, length - ends);
    buffer_printf(out, "  %c %s", mark, from > 0 ? "..." : "");
    text_escape(out, text);
    if (cut || size == PIECE_LIMIT)
        buffer_puts(out, "...");
    else if (!ends && (size == 0 || line[size - 1] != '\r'))
        buffer_puts(out, size > 0 ? " (no newline at the end)" : "(the end)");
    buffer_putc(out, '\n');
}

static void show_text(struct buffer *out, const struct recent_lines *recent,
                      const struct compared_file *sides, size_t at)
{
    buffer_printf(out, " at line %" PRIu64, sides[0].line);
    if (sides[1].line != sides[0].line)
        buffer_printf(out, " (against line %" PRIu64 ")", sides[1].line);
    buffer_puts(out, ":\n");
    uint64_t i = recent->count > CONTEXT_LINES ? recent->count - CONTEXT_LINES : 0;
    for (; i < recent->count; i++)
        show_line(out, ' ', recent->lines[i % CONTEXT_LINES], recent->sizes[i % CONTEXT_LINES], 0);

    size_t from = at >= SHOWN_BYTES * 3 / 4 ? at - SHOWN_BYTES / 2 : 0;
    show_line(out, '-', sides[0].piece, sides[0].size, from);
    show_line(out, '+', sides[1].piece, sides[1].size, from);
}

static void show_bytes(struct buffer *out, char mark, const struct compared_file *side, size_t at)
{
    unsigned char bytes[HEX_BYTES];
    uint64_t offset = side->offset + at;
    offset -= offset < HEX_BYTES / 2 ? offset : HEX_BYTES / 2;
    ssize_t count = pread(side->fd, bytes, sizeof bytes, (off_t)offset);
    buffer_printf(out, "  %c %08" PRIx64 " ", mark, offset);
    for (ssize_t i = 0; i < count; i++)
        buffer_printf(out, " %02x", bytes[i]);
    buffer_puts(out, count < HEX_BYTES ? " (the end)\n" : "\n");
}

static void show(struct buffer *out, const struct recent_lines *recent,
                 const struct compared_file *sides)
{
    size_t at = 0;
    while (at < sides[0].size && at < sides[1].size && sides[0].piece[at] == sides[1].piece[at])
        at++;
    if (!recent->binary && !memchr(sides[0].piece, '\0', sides[0].size)
        && !memchr(sides[1].piece, '\0', sides[1].size)) {
        show_text(out, recent, sides, at);
        return;
    }
    buffer_printf(out, " at offset %" PRIu64 ":\n", sides[0].offset + at);
    show_bytes(out, '-', &sides[0], at);
    show_bytes(out, '+', &sides[1], at);
}

static void scan(struct compared_file *sides, const struct ignore *ignore,
                 struct content_difference *difference)
{
    bool has_patterns = ignore->patterns.count > 0;
    difference->patterns_unused =
        has_patterns && (file_is_binary(sides[0].fd) || file_is_binary(sides[1].fd));
    if (!has_patterns || difference->patterns_unused)
        ignore = NULL;

    struct recent_lines recent = {.binary = difference->patterns_unused};
    for (;;) {
        next_piece(&sides[0], ignore);
        next_piece(&sides[1], ignore);
        difference->found = sides[0].size != sides[1].size
                         || memcmp(sides[0].piece, sides[1].piece, sides[0].size) != 0;
        if (difference->found || sides[0].size == 0)
            break;
        remember(&recent, &sides[0]);
    }
    difference->equal_lines = recent.count;
    difference->ignored_lines[0] = sides[0].ignored_lines;
    difference->ignored_lines[1] = sides[1].ignored_lines;
    if (difference->found)
        show(&difference->text, &recent, sides);
}

bool content_compare(const char *first, const char *second, const struct ignore *ignore,
                     struct content_difference *difference, struct error *error)
{
    struct compared_file sides[] = {
        {.fd = open(first, O_RDONLY | O_CLOEXEC)},
        {.fd = open(second, O_RDONLY | O_CLOEXEC)},
    };
    bool opened = sides[0].fd >= 0 && sides[1].fd >= 0;
    if (opened)
        scan(sides, ignore, difference);
    bool done = (opened && !sides[0].failed && !sides[1].failed)
             || error_set(error, "cannot read %s and %s: %m", first, second);
    close_fd(&sides[0].fd);
    close_fd(&sides[1].fd);
    return done;
}
