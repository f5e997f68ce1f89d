#include "rewrite/plan.h"

#define MAX_BORROWING_TRIES 64

/*
 * Only a program's DT_PREINIT_ARRAY runs before its libraries' constructors, and a new pointer
 * there would need a new relocation. So one constructor's pointer leads to the loader, and serves
 * as that array too.
 */
static bool enter_program(struct elf_extension *extension, uint64_t entry, struct loader_plan *plan,
                          struct error *error)
{
    const struct elf_image *image = extension->image;
    uint64_t count = elf_dynamic_value(image, DT_INIT_ARRAYSZ) / sizeof entry;
    plan->preinit_array = elf_dynamic_value(image, DT_PREINIT_ARRAY);
    plan->preinit_size = plan->preinit_array ? elf_dynamic_value(image, DT_PREINIT_ARRAYSZ) : 0;
    for (uint64_t i = 0; i < count && i < MAX_BORROWING_TRIES; i++) {
        uint64_t slot = elf_dynamic_value(image, DT_INIT_ARRAY) + i * sizeof entry;
        if (!elf_pointer_at(image, slot, &plan->init))
            continue;
        elf_set_pointer(extension, slot, entry);
        elf_set_dynamic(extension, DT_PREINIT_ARRAY, slot);
        elf_set_dynamic(extension, DT_PREINIT_ARRAYSZ, sizeof entry);
        return true;
    }
    return error_set(error, "it has no constructor of its own whose place could start cupatch; "
                            "patch it without --standalone");
}

void loader_begin(struct patch_plan *plan)
{
    const struct cargo *cargo = plan->request.cargo;
    struct elf_extension *extension = &plan->extension;
    elf_keep_needs(extension);
    struct elf_place place = elf_add_section(extension, ".cupatch.cargo", PF_R, cargo->bytes.size);
    elf_write_bytes(&extension->writes, place.offset, cargo->bytes.data, cargo->bytes.size);
    plan->cargo_address = place.address;
    elf_add_last_code(extension, ".cupatch.loader", cargo->loader.size);
}

bool loader_finish(struct patch_plan *plan, struct error *error)
{
    const struct cargo *cargo = plan->request.cargo;
    struct elf_extension *extension = &plan->extension;
    struct elf_place state =
        elf_add_section(extension, ".cupatch.state", PF_R | PF_W, sizeof(struct loader_state));
    struct elf_place code = extension->last_code.place;
    uint64_t entry = code.address + cargo->entry;
    struct loader_plan told = {
        .address = code.address,
        .state = state.address,
        .library = plan->cargo_address,
        .packed_size = cargo->packed_size,
        .library_size = cargo->library_size,
        .is_program = elf_is_program(plan->image),
    };
    if (told.is_program && !enter_program(extension, entry, &told, error))
        return false;
    if (!told.is_program) {
        told.init = elf_dynamic_value(plan->image, DT_INIT);
        elf_set_dynamic(extension, DT_INIT, entry);
    }

    plan->loader_address = code.address;
    elf_write_bytes(&extension->writes, code.offset, &told, sizeof told);
    elf_write_bytes(&extension->writes, code.offset + sizeof told, cargo->loader.data + sizeof told,
                    cargo->loader.size - sizeof told);
    return true;
}
