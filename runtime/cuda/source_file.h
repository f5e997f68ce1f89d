/*
 * Source files as editors save them. NVRTC and the driver take a byte-order mark for stray
 * characters, where nvcc passes over it.
 */
#ifndef CUPATCH_CUDA_SOURCE_FILE_H
#define CUPATCH_CUDA_SOURCE_FILE_H

#include "cuda/compiler.h"

/* Drops a UTF-8 byte-order mark, mends lines that end in a carriage return alone, and refuses
 * UTF-16. A cubin or a fatbin passes as it is. */
bool source_file_decode(struct buffer *content, struct error *error);

/* Reads and decodes. The error does not name the file. */
bool source_file_read(struct buffer *content, const char *path, struct error *error);

/* The name in the next #include, just after its opening '"' or '<', or NULL. */
const char *source_next_include(const char *text, size_t *length);

/* The options of the next line such as `// cupatch: -DTILE=32`, or NULL. `text` is where a line
 * starts or ends. */
const char *source_next_options(const char *text, size_t *length);

/* A job's source, and then the headers that it reaches beside it or through its -I options. Each is
 * decoded, and includes the others by their paths. Start from {0}. */
struct source_tree {
    struct ARRAY(char *) paths, texts;
    bool mended; /* decoding has changed a header */
};

/* The error names the header. */
bool source_tree_read(struct source_tree *tree, const struct compiler_job *job,
                      struct error *error);
void source_tree_free(struct source_tree *tree);

#endif
