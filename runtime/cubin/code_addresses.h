/*
 * Where a variable starts with an address of code that the driver fills in, and that another
 * process therefore does not have. That is so in -rdc and -G code. In other code the pointer to a
 * device function is a number that the compiler chose, and is the same in every run.
 */
#ifndef CUPATCH_CUBIN_CODE_ADDRESSES_H
#define CUPATCH_CUBIN_CODE_ADDRESSES_H

#include "cubin/cubin.h"
#include "cubin/whole_image.h"

/* Offsets in a variable, from its first such address to the end of its last. `end` is 0 if it has
 * none, and may lie beyond the variable. */
struct code_span {
    uint64_t start, end;
};

struct code_span cubin_code_addresses(const struct cubin *cubin, const char *variable);

/* Without `only_code`, the addresses of variables count too. */
struct code_span cubin_addresses(const struct cubin *cubin, struct cubin_symbol holder,
                                 bool only_code);

/* In the code that this GPU would run. `for_debugging` is CU_JIT_GENERATE_DEBUG_INFO. */
struct code_span image_code_addresses(struct whole_image *image, unsigned architecture,
                                      bool for_debugging, const char *variable);

#endif
