/*
 * Where the GPU shares the host's page tables (HMM, or Grace), a kernel can use any memory of the
 * process. No call shows that, so only a parameter that points there can be noticed.
 */
#include "base/io.h"
#include "tools/record/recorder.h"

/* Below this, sizes and counts are more likely than addresses. */
#define LOWEST_ADDRESS ((uint64_t)1 << 32)
#define ADDRESS_LIMIT ((uint64_t)1 << 57)

static int reaches_pageable = -1; /* until the driver has been asked */
static struct map handles;

void pageable_note_handle(uint64_t handle)
{
    HOLD_SIGNALS;
    map_put(&handles, handle, &handles);
}

static bool is_pageable(uint64_t word)
{
    char byte = 0;
    return word >= LOWEST_ADDRESS && word < ADDRESS_LIMIT && !allocation_at(word)
        && !map_get(&handles, word) && !object_of(KIND_GRAPH, (void *)word)
        && !unlocked(address_attribute(word, CU_POINTER_ATTRIBUTE_MEMORY_TYPE))
        && read_untrusted(&byte, (const void *)word, 1) == 1;
}

void pageable_check(const struct recorded_call *current, const char *parameters,
                    const struct parameter_layout *layout)
{
    if (reaches_pageable < 0 && current->context)
        reaches_pageable = unlocked(driver_attribute(current->context->device,
                                                     CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS))
                        != 0;
    for (size_t i = 0; reaches_pageable > 0 && i < layout->count; i++) {
        const uint64_t *word = (const void *)(parameters + layout->places[i].offset);
        if (layout->places[i].size == sizeof *word && (uintptr_t)word % sizeof *word == 0
            && is_pageable(*word)) {
            reaches_pageable = 0;
            emit_gap(0, "a kernel is given an address in memory that CUDA did not allocate or "
                        "register, and this GPU can use it");
        }
    }
}
