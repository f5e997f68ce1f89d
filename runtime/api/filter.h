/*
 * CUPATCH_FILTER: which calls to log, count and trace. It is a list of patterns with * and ?,
 * separated by commas: `cudaMem*,cuLaunch*,!cudaMemset*`. A pattern matches a function's symbol or
 * its name. One that starts with ! excludes, wherever it stands; exclusions alone leave the rest.
 */
#ifndef CUPATCH_API_FILTER_H
#define CUPATCH_API_FILTER_H

#include <cupatch/abi.h>

#include "base/error.h"

/* Refuses what can only be a mistake. A well-formed name that the tables lack is allowed. */
bool api_filter_check(const char *text, struct error *error);

/* For a warning: whether each pattern matches a function of the tables, and they leave any. */
bool api_filter_check_matches(const char *text, struct error *error);

/* `text` is NULL for no filter. A CUPATCH_HELPER needs a pattern that is more than wildcards. */
bool api_filter_selects(const char *text, const struct cupatch_function *function);

/* Whether it is one of the calls by which nvcc's code announces or withdraws its kernels. A program
 * makes those even if it never uses CUDA. */
bool api_is_registration(const char *name);

#endif
