#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

/* Nothing here uses <ctype.h>, strtod or %f: the program's locale must not change our text. */

#define SPACES " \t\r\n"

size_t text_printable_length(const char *text)
{
    static const uint32_t smallest[] = {0, 0, 0xa0, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80)
        return bytes[0] >= ' ' && bytes[0] != 0x7f;
    if (bytes[0] < 0xc2 || bytes[0] > 0xf4)
        return 0;

    size_t length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    bool breaks_or_reorders =
        (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code < smallest[length] || code > 0x10ffff || surrogate || breaks_or_reorders ? 0
                                                                                         : length;
}

typedef signed char byte_vector __attribute__((vector_size(16)));

static inline bool is_plain(char character)
{
    static const bool plain[256] = {
        [' ' ... '!'] = true, ['#' ... '['] = true, [']' ... '~'] = true};
    return plain[(unsigned char)character];
}

static bool is_plain_vector(const char *text)
{
    byte_vector bytes;
    uint64_t halves[2];
    memcpy(&bytes, text, sizeof bytes);
    bytes = (bytes < ' ') | (bytes == 0x7f) | (bytes == '"') | (bytes == '\\');
    memcpy(halves, &bytes, sizeof halves);
    return !(halves[0] | halves[1]);
}

size_t text_plain_length(const char *text, size_t length)
{
    const size_t step = sizeof(byte_vector);
    size_t done = 0;
    while (done + step <= length && is_plain_vector(text + done))
        done += step;
    if (done > 0 && done + step > length && is_plain_vector(text + length - step))
        return length;
    while (done < length && is_plain(text[done]))
        done++;
    return done;
}

/* Most texts are short names, which end before a search for their length would pay. */
static inline const char *append_plain_start(struct buffer *out, const char *text)
{
    const size_t most = 32;
    char *room = buffer_room(out, most);
    size_t length = 0;
    if (!room)
        return text;
#pragma GCC unroll 32
    for (; length < most; length++) {
        char character = text[length];
        if (!is_plain(character))
            break;
        room[length] = character;
    }
    buffer_end_at(out, room + length);
    return text + length;
}

static void escape(struct buffer *out, const char *text, bool quoted)
{
    for (const char *end = text + strlen(text); text < end;) {
        size_t plain = text_plain_length(text, (size_t)(end - text));
        buffer_append(out, text, plain);
        if ((text += plain) == end)
            break;
        size_t length = text_printable_length(text);
        if (quoted && (*text == '"' || *text == '\\'))
            buffer_putc(out, '\\');
        if (length > 0)
            buffer_append(out, text, length);
        else if (*text == '\n' || *text == '\t')
            buffer_puts(out, *text == '\n' ? "\\n" : "\\t");
        else
            buffer_printf(out, "\\x%02x", (unsigned char)*text);
        text += length > 0 ? length : 1;
    }
}

void text_escape(struct buffer *out, const char *text)
{
    text = append_plain_start(out, text);
    if (*text)
        escape(out, text, false);
}

void text_quote(struct buffer *out, const char *text)
{
    buffer_putc(out, '"');
    escape(out, text, true);
    buffer_putc(out, '"');
}

char *write_decimal(char *to, uint64_t value)
{
    static const char pairs[] = "00010203040506070809101112131415161718192021222324"
                                "25262728293031323334353637383940414243444546474849"
                                "50515253545556575859606162636465666768697071727374"
                                "75767778798081828384858687888990919293949596979899";
    static const uint64_t powers[] = {0,
                                      10,
                                      100,
                                      1000,
                                      10000,
                                      100000,
                                      1000000,
                                      10000000,
                                      100000000,
                                      1000000000,
                                      10000000000U,
                                      100000000000U,
                                      1000000000000U,
                                      10000000000000U,
                                      100000000000000U,
                                      1000000000000000U,
                                      10000000000000000U,
                                      100000000000000000U,
                                      1000000000000000000U,
                                      10000000000000000000U};
    /* 1233 / 4096 is the decimal logarithm of 2, so this is the length or one less. */
    size_t length = (size_t)(64 - __builtin_clzll(value | 1)) * 1233 >> 12;
    length += value >= powers[length];
    char *at = to + length;
    for (; value >= 10; value /= 100)
        memcpy(at -= 2, pairs + value % 100 * 2, 2);
    if (at > to)
        *to = (char)('0' + value);
    return to + length;
}

char *write_hex(char *to, uint64_t value)
{
    char *end = to + (64 - __builtin_clzll(value | 1) + 3) / 4;
    for (char *at = end; at > to; value >>= 4)
        *--at = "0123456789abcdef"[value & 15];
    return end;
}

char *write_utf8(char *to, uint32_t character)
{
    static const unsigned char leads[UTF8_LIMIT] = {0, 0xc0, 0xe0, 0xf0};
    uint32_t code = character <= 0x10ffff ? character : '?';
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(leads[more] | code >> 6 * more);
    while (more-- > 0)
        *to++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return to;
}

void text_shell_argument(struct buffer *out, const char *word)
{
    bool is_plain = *word != '\0';
    bool is_printable = true;
    for (const char *at = word; *at; at += is_printable ? text_printable_length(at) : 1) {
        is_plain &= text_is_in_name(*at) || strchr("./-+,:@%", *at);
        is_printable &= text_printable_length(at) > 0;
    }
    buffer_puts(out, is_plain ? "" : is_printable ? "'" : "$'");
    for (const char *at = word; *at; at++) {
        if (is_printable && *at == '\'')
            buffer_puts(out, "'\\''");
        else if (is_printable || text_is_in_name(*at) || strchr("./- ", *at))
            buffer_putc(out, *at);
        else
            buffer_printf(out, "\\x%02x", (unsigned char)*at);
    }
    buffer_puts(out, is_plain ? "" : "'");
}

void text_shell_word(struct buffer *out, const char *path)
{
    buffer_puts(out, *path == '-' ? "./" : "");
    text_shell_argument(out, path);
}

void text_decimal(struct buffer *out, uint64_t value)
{
    char *room = buffer_room(out, NUMBER_LIMIT);
    if (room)
        buffer_end_at(out, write_decimal(room, value));
}

void text_duration(struct buffer *out, uint64_t nanoseconds)
{
    uint64_t micro = nanoseconds / 1000;
    uint64_t milli = micro / 1000;
    if (milli == 0) {
        text_decimal(out, micro > 0 ? micro : nanoseconds);
        buffer_put(out, micro > 0 ? " us" : " ns");
    } else if (milli < 1000) {
        buffer_printf(out, "%" PRIu64 ".%" PRIu64 " ms", milli, micro / 100 % 10);
    } else {
        buffer_printf(out, "%" PRIu64 ".%02" PRIu64 " s", milli / 1000, milli / 10 % 100);
    }
}

static const char unit_letters[] = "KMGTP";

void text_size(struct buffer *out, uint64_t bytes)
{
    if (bytes < 1024) {
        buffer_printf(out, "%" PRIu64 " B", bytes);
        return;
    }
    size_t unit = 0;
    for (; bytes >= (uint64_t)1024 * 1024 && unit_letters[unit + 1]; unit++)
        bytes /= 1024;
    uint64_t tenths = (bytes * 10 + 512) / 1024;
    buffer_printf(out, "%" PRIu64 ".%" PRIu64 " %ciB", tenths / 10, tenths % 10,
                  unit_letters[unit]);
}

bool text_is_word(const char *text, const char *word)
{
    text += strspn(text, SPACES);
    size_t length = strlen(word);
    return strncasecmp(text, word, length) == 0 && !text[length + strspn(text + length, SPACES)];
}

/* The power of two that a unit stands for, or -1. */
static int unit_shift(const char *text)
{
    text += strspn(text, SPACES);
    if (!*text || text_is_word(text, "B") || text_is_word(text, "bytes"))
        return 0;
    const char *letter = *text >= 'A' ? strchr(unit_letters, *text & ~0x20) : NULL;
    text++;
    bool known = text_is_word(text, "") || text_is_word(text, "B") || text_is_word(text, "i")
              || text_is_word(text, "iB");
    return letter && known ? 10 * (int)(letter - unit_letters + 1) : -1;
}

bool text_parse_size(const char *text, uint64_t *bytes)
{
    unsigned __int128 value = 0;
    uint64_t divisor = 1;
    int digits = 0;
    bool fraction = false;
    for (text += strspn(text, SPACES); digits < 20; text++) {
        if (*text == '.' && !fraction) {
            fraction = true;
        } else if (*text >= '0' && *text <= '9') {
            value = value * 10 + (unsigned)(*text - '0');
            divisor *= fraction && digits < 19 ? 10 : 1;
            digits++;
        } else {
            break;
        }
    }
    int shift = unit_shift(text);
    if (digits == 0 || digits == 20 || shift < 0 || (fraction && shift == 0))
        return false;
    value = (value << shift) / divisor;
    *bytes = (uint64_t)value;
    return value <= INT64_MAX;
}

bool text_parse_flag(const char *text, bool *on)
{
    static const char *const words[] = {"0", "1", "off", "on", "no", "yes", "false", "true"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (text_is_word(text, words[i])) {
            *on = i % 2 == 1;
            return true;
        }
    }
    return false;
}

char *text_trim(char *text)
{
    text += strspn(text, SPACES);
    for (size_t end = strlen(text); end > 0 && strchr(SPACES, text[end - 1]); end--)
        text[end - 1] = '\0';
    return text;
}

static bool fits(char character, char wanted, bool any_case)
{
    return wanted == '?' || wanted == character
        || (any_case && (wanted | ' ') == (character | ' '));
}

bool text_matches(const char *text, size_t length, const char *pattern, size_t pattern_length,
                  bool any_case)
{
    size_t at = 0;
    size_t after_star = 0;
    size_t star_end = 0;
    for (size_t i = 0; i < length;) {
        if (at < pattern_length && pattern[at] == '*') {
            after_star = ++at;
            star_end = i;
        } else if (at < pattern_length && fits(text[i], pattern[at], any_case)) {
            at++;
            i++;
        } else if (after_star > 0) {
            at = after_star;
            i = ++star_end;
        } else {
            return false;
        }
    }
    while (at < pattern_length && pattern[at] == '*')
        at++;
    return at == pattern_length;
}

bool text_starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

bool text_ends_with(const char *text, const char *end)
{
    size_t length = strlen(text);
    return length >= strlen(end) && strcasecmp(text + length - strlen(end), end) == 0;
}
