/* Tells NVIDIA's libraries and the system's by their soname, or else their file name. */
#ifndef CUPATCH_FORMAT_LIBRARY_NAMES_H
#define CUPATCH_FORMAT_LIBRARY_NAMES_H

#include <stdbool.h>

/* `stem` is "libcudart", for libcudart.so.12 and for a wheel's libcudart-d0da41ae.so.11.0. */
bool library_is_named(const char *soname, const char *stem);

/* libc, the driver's private libraries and the profilers: their calls are not the program's. */
bool library_is_ignored(const char *soname);

#endif
