/*
 * A growing array of any type. Declare one as `struct ARRAY(int) numbers = {0}`, or name the type
 * with `struct numbers ARRAY(int);`. As a buffer does, it sets `failed` when memory runs out, and
 * drops what follows.
 */
#ifndef CUPATCH_BASE_ARRAY_H
#define CUPATCH_BASE_ARRAY_H

#include <stdbool.h>
#include <stdlib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define ARRAY(type)                                                                                \
    {                                                                                              \
        __typeof__(type) *items;                                                                   \
        size_t count, capacity;                                                                    \
        bool failed;                                                                               \
    }

/* Adds that many zeroed items and gives the first, or NULL. Items may move. */
#define array_extend(array, more)                                                                  \
    ((__typeof__((array)->items))array_extend_(array, sizeof *(array)->items, more))

/* Appends a copy of the value. False without memory. */
#define array_push(array, ...)                                                                     \
    __extension__({                                                                                \
        __typeof__(*(array)->items) pushed_ = __VA_ARGS__;                                         \
        __typeof__((array)->items) place_ = array_extend(array, 1);                                \
        if (place_)                                                                                \
            *place_ = pushed_;                                                                     \
        place_ != NULL;                                                                            \
    })

/* Removes every item, and keeps the memory. */
#define array_clear(array) ((array)->count = 0, (array)->failed = false)

#define array_free(array) (free((array)->items), *(array) = (__typeof__(*(array))){0})

/* A loop in which `item` points to each item in turn. The array must not grow meanwhile. */
#define ARRAY_EACH(item, array)                                                                    \
    for (__typeof__(*(array)->items) *(item) = (array)->items;                                     \
         (item) && (item) < (array)->items + (array)->count; (item)++)

void *array_extend_(void *array, size_t item_size, size_t more);

#endif
