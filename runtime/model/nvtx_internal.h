/* What NVTX's callbacks share with those of its payload extension. */
#ifndef CUPATCH_MODEL_NVTX_INTERNAL_H
#define CUPATCH_MODEL_NVTX_INTERNAL_H

#include "base/text.h"
#include "model/internal.h"
#include "model/nvtx.h"

/* What a push or a pop returns without a tool. The program gets the same with this one. */
#define NVTX_NO_TRACKING (-2)

struct nvtx_text {
    char text[ANNOTATION_TEXT_LIMIT + UTF8_LIMIT];
};

struct nvtx_payload {
    uint64_t schema;
    size_t size;
    const char *bytes;
};

bool nvtx_has_started(void);

/* The handle of a domain or of a registered string is its lasting text. */
const char *nvtx_lasting(const char *text);

/* Gives the id, which is a new one for a start. `text` may be NULL. */
uint64_t nvtx_add(enum annotation_kind kind, const char *domain, const char *text, uint64_t id);

/* The first message in the payloads, or else the first name of their schemas, or NULL. */
const char *nvtx_payload_name(const char *domain, const struct nvtx_payload *payloads, size_t count,
                              struct nvtx_text *room);

#endif
