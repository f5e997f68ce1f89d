/* The kinds of memory error. Traces store these numbers, and device code reports them. */
#ifndef CUPATCH_SUMMARY_ERROR_KINDS_H
#define CUPATCH_SUMMARY_ERROR_KINDS_H

enum memory_error_kind {
    MEMORY_OVERRUN,
    MEMORY_UNDERRUN,
    MEMORY_USE_AFTER_FREE,
    MEMORY_INVALID_FREE,
    MEMORY_ILLEGAL_ADDRESS,
    MEMORY_ERROR_KINDS,
};

#endif
