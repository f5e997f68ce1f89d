/* Text from and for people: escaping what a program named, and sizes and times as they
 * are typed. */
#ifndef CUPATCH_BASE_TEXT_H
#define CUPATCH_BASE_TEXT_H

#include <stdint.h>

#include "base/buffer.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* In place of <ctype.h>, which crashes after dlmopen on threads that the program's libc made. */
static inline bool text_is_digit(char character)
{
    return character >= '0' && character <= '9';
}

/* Whether it can be part of a C identifier. */
static inline bool text_is_in_name(char character)
{
    return text_is_digit(character) || character == '_'
        || ((character | 0x20) >= 'a' && (character | 0x20) <= 'z');
}

/* The length of the UTF-8 character at `text` if it is valid and no control character; else 0. */
size_t text_printable_length(const char *text);

/* How many of the first `length` bytes are printable ASCII other than a quote or a backslash. */
size_t text_plain_length(const char *text, size_t length);

/* Appends text that cannot break a line or drive a terminal: other bytes become \n or \x1b. */
void text_escape(struct buffer *out, const char *text);

/* The same in double quotes, with quotes and backslashes escaped too. */
void text_quote(struct buffer *out, const char *text);

/* Appends one word of a command that a person may paste into a shell. The second is for a file's
 * name, which must not look like an option. */
void text_shell_argument(struct buffer *out, const char *word);
void text_shell_word(struct buffer *out, const char *path);

/* These need no printf. Each writes at most NUMBER_LIMIT bytes and no NUL, and gives the end. */
#define NUMBER_LIMIT 20
char *write_decimal(char *to, uint64_t value);
char *write_hex(char *to, uint64_t value);

/* The same for a character, in at most UTF8_LIMIT bytes. One beyond Unicode becomes '?'. */
#define UTF8_LIMIT 4
char *write_utf8(char *to, uint32_t character);

void text_decimal(struct buffer *out, uint64_t value);

/* Appends "850 ns", "112 us", "3.2 ms" or "1.50 s". */
void text_duration(struct buffer *out, uint64_t nanoseconds);

/* Appends "512 B" or "1.5 GiB". */
void text_size(struct buffer *out, uint64_t bytes);

/* Reads 4G, 4g, 4GB, 4 GiB, 4096M, 1.5G or plain bytes. Every unit is a power of 1024. */
bool text_parse_size(const char *text, uint64_t *bytes);

/* Reads 1, on, yes, true and their opposites, in any case. */
bool text_parse_flag(const char *text, bool *on);

/* Cuts the white space off both ends, in place. */
char *text_trim(char *text);

/* Ignores case, and white space around it. */
bool text_is_word(const char *text, const char *word);

/* Whether all of the text fits a pattern with * and ?. fnmatch would depend on the locale, and
 * wants its texts terminated. */
bool text_matches(const char *text, size_t length, const char *pattern, size_t pattern_length,
                  bool any_case);

bool text_starts_with(const char *text, const char *start);

/* Ignores case, as for a file's extension. */
bool text_ends_with(const char *text, const char *end);

#endif
