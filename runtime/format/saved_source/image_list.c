#include "format/saved_source/saved_source.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "cubin/device_image.h"

#define LIST_PATH "%s/.%s.images"
#define LIST_LINE "%016" PRIx64 "\n"

bool bare_image_find(const void *address, struct device_code *image)
{
    struct error ignored;
    return loaded_image_find(address, image, &ignored) && fatbin_size(*image) == 0;
}

uint64_t bare_image_hash(const void *address)
{
    struct device_code image;
    return bare_image_find(address, &image) ? content_hash(image.bytes, image.size) : 0;
}

void image_list_add(const char *folder, const char *recipe_file, uint64_t hash)
{
    if (image_list_find(folder, recipe_file, hash) == IMAGE_LISTED)
        return;
    struct buffer path = {0};
    char line[32];
    int length = snprintf(line, sizeof line, LIST_LINE, hash);
    buffer_printf(&path, LIST_PATH, folder, recipe_file);
    int fd = open(buffer_text(&path),
                  O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644);
    if (fd >= 0) {
        write_quietly(fd, line, (size_t)length);
        close(fd);
    }
    buffer_free(&path);
}

enum image_listing image_list_find(const char *folder, const char *recipe_file, uint64_t hash)
{
    struct buffer path = {0};
    struct buffer list = {0};
    char line[32];
    snprintf(line, sizeof line, LIST_LINE, hash);
    buffer_printf(&path, LIST_PATH, folder, recipe_file);

    enum image_listing answer = IMAGE_LIST_MISSING;
    if (read_file(&list, buffer_text(&path)))
        answer = strstr(buffer_text(&list), line) ? IMAGE_LISTED : IMAGE_NOT_LISTED;
    buffer_free(&path);
    buffer_free(&list);
    return answer;
}
