#include "unwind/window.h"

#include "base/io.h"

bool window_move(struct memory_window *window, uintptr_t address, size_t size)
{
    uintptr_t end = address + size;
    if (window->is_fixed || end <= address)
        return false;
    uintptr_t first = address & -SMALLEST_PAGE;
    uintptr_t page = first;
    for (char unused = 0; page < end; page += SMALLEST_PAGE) {
        if (!window_has(window, page, SMALLEST_PAGE) && !read_untrusted(&unused, (void *)page, 1))
            return false;
    }

    /* A walk goes up its stack, and reads some registers from the frames below. */
    if (first - window->start > window->size)
        *window = (struct memory_window){.start = first};
    window->size = page - window->start;
    return true;
}
