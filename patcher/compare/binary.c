#include "compare/internal.h"

#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define BLOCK_SIZE 65536
#define TEXT_CONTROLS "\a\b\t\n\v\f\r\033"

/* Text in an older encoding has a few bytes that are not UTF-8; numbers have a great many. */
#define BYTES_PER_ODD_BYTE 8

static uint64_t count_odd_bytes(const char *text)
{
    uint64_t count = 0;
    while (*text) {
        size_t length = text_printable_length(text);
        count += length == 0 && !strchr(TEXT_CONTROLS, *text);
        text += length > 0 ? length : 1;
    }
    return count;
}

bool file_is_binary(int fd)
{
    char block[BLOCK_SIZE + 1];
    uint64_t size = 0;
    uint64_t odd_bytes = 0;
    for (ssize_t count; (count = pread(fd, block, BLOCK_SIZE, (off_t)size)) > 0;) {
        if (memchr(block, '\0', (size_t)count))
            return true;
        block[count] = '\0';
        odd_bytes += count_odd_bytes(block);
        size += (uint64_t)count;
    }
    return odd_bytes > size / BYTES_PER_ODD_BYTE;
}
