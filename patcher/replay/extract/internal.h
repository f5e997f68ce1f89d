/* What the files of `extract` share. A process extracts one launch, so each keeps its own state.
 * The new recording uses this process's addresses, and the old one's handles. */
#ifndef CUPATCH_REPLAY_EXTRACT_INTERNAL_H
#define CUPATCH_REPLAY_EXTRACT_INTERNAL_H

#include "replay/extract.h"

/* output.c: records of the new file, and the line of progress. */

#define add_words(replay, type, words)                                                             \
    recording_add((replay)->extract, type, &(words), sizeof(words), NULL, 0)

uint64_t extract_add_name(const struct replay *replay, const char *name);
void extract_add_call(const struct replay *replay, const char *symbol, struct record_call call,
                      const void *bytes, size_t size);

/* Marks the new file as incomplete. */
__attribute__((format(printf, 2, 3))) void extract_add_gap(const struct replay *replay,
                                                           const char *format, ...);

/* A NULL label clears the line. */
void extract_progress(const char *label, uint64_t done, uint64_t all);

/* heap.c: the device heap, which only kernels can read, and so cannot be carried. */

bool heap_follow(struct replay *replay, const struct record *record);

/* Before the launch, and again after it: starts to look for pointers into the heap. */
void heap_begin_search(struct replay *replay);
void heap_search(const char *bytes, size_t size);
void heap_end_search(const struct replay *replay, bool launched);

/* textures.c: texture and surface objects, and their arrays. */

bool textures_follow(struct replay *replay, const struct record *record);

/* Takes up each object whose number is among the words. Appends what they read of linear memory. */
void textures_search(const struct replay *replay, const char *bytes, size_t size,
                     struct buffer *addresses);

/* Those that have been taken up: how to make them, and after the launch what surfaces hold. */
bool textures_add(struct replay *replay, const struct replayed_module *module);
bool textures_add_results(struct replay *replay);

/* Whether a recorded CUarray is one that the launch could write. */
bool textures_may_write(uint64_t array);

/* contents.c: the memory that the launch can reach, through any number of pointers. */

bool contents_follow(const struct replay *replay, const struct record *record);
void contents_add_variable(struct range actual);
bool contents_add(struct replay *replay, const struct launch_parameters *parameters);
bool contents_add_results(struct replay *replay);

/* These take actual addresses. */
bool contents_hold(uint64_t address);
bool contents_changed(void);

/* The address of a part of the range that the launch changed; or 0. */
uint64_t contents_change_in(struct range range);

/* Whether the memory around such an address is still as the launch left it. */
bool contents_remain(struct replay *replay, uint64_t address);

/* Memory as the launch left it, in a block that it changed. Only the first of those are kept. */
struct kept_result {
    struct range range;
    const char *bytes;
};

/* Gives the first that lies in `rest`, and makes that start behind it. False if there is none. */
bool contents_next_result(struct range *rest, struct kept_result *result);

/* verdict.c: whether the run shows that the launch was not the recorded one. */

/* Whether the rest of the run has nothing more to say. */
bool verdict_is_in(void);

/* After the replay: adds the launch's fault, and any gap. `failure` is NULL, or what ended it. */
void verdict_add(const struct replay *replay, const struct error *failure);

#endif
