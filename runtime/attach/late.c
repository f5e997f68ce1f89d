/* Tells which DSOs ran before cupatch could follow them. */
#include "attach/internal.h"

#include <string.h>

void late_arrival(const struct dso *dso)
{
    missed(dso->path, "it was running before cupatch could follow it, so some CUDA calls may go "
                      "unseen; patching the program, or its interpreter, attaches earlier");
}

static bool announces_itself(const struct dso *dso)
{
    return dso_imports(dso, "__gmon_start__");
}

static bool announces_its_group(const struct dso *dso)
{
    return dso->is_new && announces_itself(dso);
}

/* Whether it holds the name of a CUDA function, as one that looks them up must. */
static bool names_cuda(const struct dso *dso)
{
    for (size_t i = 0; i < dso->segment_count; i++) {
        const Elf64_Phdr *segment = &dso->segments[i];
        const char *at = (const char *)(dso->base + segment->p_vaddr);
        const char *end = segment->p_type == PT_LOAD && segment->p_flags & PF_R
                            ? memrchr(at, '\0', segment->p_filesz)
                            : NULL;
        for (; end && (at = memmem(at, (size_t)(end - at), "cu", 2)); at++) {
            if (api_has_symbol(at))
                return true;
        }
    }
    return false;
}

static bool has_provider(bool may_be_new)
{
    const struct dso *dso = process_dsos();
    while (dso && ((dso->is_new && !may_be_new) || !dso->api))
        dso = dso->next;
    return dso != NULL;
}

/* The loader starts a DSO after those that it needs, so one of them may announce it in time. */
void late_check(struct dso *dso, enum load_phase phase, unsigned changed)
{
    if (dso->hook)
        return;
    bool reaches_cuda = changed & CHANGED_CUDA || (dso->manifest && dso->libraries.count > 0);
    if (dso->is_new && dso->started_unseen && dso->has_constructors && !dso->api
        && (reaches_cuda || (changed && has_provider(true) && names_cuda(dso))))
        missed(dso->path, "it started before the standalone library that brought cupatch, so any "
                          "CUDA call of its constructors went unseen; patch it too");
    else if (dso->is_new && !dso->initial && dso->has_constructors && (reaches_cuda || changed)
             && !scope_needs(dso, announces_its_group)
             && (reaches_cuda || (has_provider(false) && names_cuda(dso))))
        missed(dso->path, "its constructors ran before cupatch could follow it, so their CUDA "
                          "calls go unseen; link it with the C start files (crti.o), or into the "
                          "program");
    else if (changed & CHANGED_CUDA && phase == AFTER_CONSTRUCTORS)
        late_arrival(dso);
}

/* Nothing else may have made cupatch look since the last dlopen. */
__attribute__((destructor)) static void look_at_exit(void)
{
    if (layers_first())
        process_update(AFTER_CONSTRUCTORS);
}
