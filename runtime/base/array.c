#include "base/array.h"

#include <stdint.h>
#include <string.h>

struct __attribute__((may_alias)) any_array ARRAY(char);

void *array_extend_(void *array, size_t item_size, size_t more)
{
    struct any_array *any = array;
    if (!any->failed && more >= any->capacity - any->count) {
        size_t capacity = (any->count + more) * 2 + 2;
        bool possible = more < SIZE_MAX / 8 / item_size;
        char *items = possible ? realloc(any->items, capacity * item_size) : NULL;
        any->failed = !items;
        any->items = items ? items : any->items;
        any->capacity = items ? capacity : any->capacity;
    }
    if (any->failed)
        return NULL;
    any->count += more;
    return memset(any->items + (any->count - more) * item_size, 0, more * item_size);
}
