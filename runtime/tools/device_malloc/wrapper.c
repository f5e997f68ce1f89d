#include "tools/device_malloc/device_malloc.h"

#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/map.h"
#include "cuda/linker.h"

extern const char device_anchor_ptx[];
extern const char device_detours_ptx[];
extern const char device_runtime_ptx[];

struct link_attempt {
    struct linked linked;
    bool done;
    struct error error;
};

typedef bool link_step(unsigned architecture, struct linked *linked, struct error *error);

static struct linker_input ptx_input(const char *text)
{
    return (struct linker_input){.kind = IMAGE_PTX, .code = {text, strlen(text)}};
}

static bool link_and_measure(const struct linker_job *job, struct linked *linked,
                             struct error *error)
{
    return linker_run(job, &linked->image, error)
        && cubin_open(&linked->cubin, linked->image.data, linked->image.size, error)
        && cubin_needs(&linked->cubin, WRAPPER_ANCHOR, &linked->needs, error);
}

/* A launch binds the constant banks, and lays out the shared memory, of its own module alone. */
static bool stands_alone(const struct cubin *cubin, struct error *error)
{
    static const struct {
        const char *section;
        const char *problem;
    } borrowed[] = {
        {".nv.constant2." WRAPPER_ANCHOR, "the compiler keeps some of its numbers in a constant "
                                          "bank; build it with -Xptxas "
                                          "--disable-optimizer-constants"},
        {".nv.constant3", "a wrapper cannot have __constant__ variables; make them __device__"},
        {".nv.shared." WRAPPER_ANCHOR, "a wrapper cannot have __shared__ variables"},
    };
    for (size_t i = 1; i < cubin->section_count; i++) {
        struct cubin_section section = cubin_section(cubin, i);
        for (size_t b = 0; section.header.sh_size > 0 && b < COUNT_OF(borrowed); b++) {
            if (strcmp(section.name, borrowed[b].section) == 0)
                return error_set(error, "%s", borrowed[b].problem);
        }
    }
    return true;
}

static bool link_source(unsigned architecture, const struct linked *wrapper, bool as_twin,
                        struct linked *linked, struct error *error)
{
    struct linker_input inputs[] = {
        {wrapper->source_kind,
         {buffer_text(&wrapper->source), wrapper->source.size},
         CUBIN_HARMLESS_REGISTERS},
        ptx_input(device_anchor_ptx),
        ptx_input(device_runtime_ptx),
    };
    struct linker_job job = {inputs, COUNT_OF(inputs) - !as_twin, .architecture = architecture};
    return link_and_measure(&job, linked, error);
}

static bool link_wrapper(unsigned architecture, struct linked *linked, struct error *error)
{
    return source_code(architecture, &linked->source_kind, &linked->source, error)
        && link_source(architecture, linked, false, linked, error)
        && stands_alone(&linked->cubin, error);
}

/* It is not compiled again, since the names of its static variables must be the wrapper's. */
static bool link_twin(unsigned architecture, struct linked *linked, struct error *error)
{
    const struct linked *wrapper = wrapper_for(architecture, error);
    return wrapper && link_source(architecture, wrapper, true, linked, error);
}

static bool link_detours(unsigned architecture, struct linked *linked, struct error *error)
{
    struct linker_input input = ptx_input(device_detours_ptx);
    struct linker_job job = {&input, 1, .architecture = architecture};
    return link_and_measure(&job, linked, error);
}

/* No lock is held while linking, which loads libraries. Of two threads' results, one is kept. */
static const struct linked *once(struct map *kept, link_step *step, unsigned architecture,
                                 struct error *error)
{
    struct link_attempt *attempt = map_get(kept, architecture);
    struct link_attempt *own = attempt ? NULL : calloc(1, sizeof *own);
    if (own) {
        own->done = step(architecture, &own->linked, &own->error);
        global_lock();
        if (!map_get(kept, architecture))
            map_put(kept, architecture, own);
        global_unlock();
        attempt = map_get(kept, architecture);
        if (attempt != own) {
            buffer_free(&own->linked.source);
            buffer_free(&own->linked.image);
            free(own);
        }
    }
    if (attempt && attempt->done)
        return &attempt->linked;
    error_format(error, "%s", attempt ? attempt->error.text : "out of memory");
    return NULL;
}

const struct linked *wrapper_for(unsigned architecture, struct error *error)
{
    static struct map wrappers;
    return once(&wrappers, link_wrapper, architecture, error);
}

const struct linked *twin_for(unsigned architecture, struct error *error)
{
    static struct map twins;
    return once(&twins, link_twin, architecture, error);
}

const struct linked *detours_for(unsigned architecture, struct error *error)
{
    static struct map detours;
    return once(&detours, link_detours, architecture, error);
}
