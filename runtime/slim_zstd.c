/*
 * Keeps out of the link the parts of zstd that the hooks library never runs: its slow levels, and
 * the formats from before 1.0. They are a tenth of what a standalone file would carry.
 * slim.cmake leads their entry points here.
 */
#include <stddef.h>
#include <stdlib.h>

/* Recordings are written at levels that need only the fastest strategy. */
void zstd_slow_level(void)
{
    abort();
}

/* A damaged fatbin can claim such a format. zstd then asks for a decoder, and fails without one. */
void *zstd_old_format(void)
{
    return NULL;
}
