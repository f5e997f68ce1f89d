#include "inspect/verify.h"

#include "bundle/bundle.h"
#include "inspect/inspect.h"

static bool check_structure(const struct elf_image *image, const struct manifest *manifest,
                            struct verification *checks)
{
    structure_check(image, manifest, &checks->problems);
    if (checks->problems.count == 0)
        lines_add(&checks->passed,
                  "structure: sound, with %zu entry points that lead to their stubs",
                  manifest->entry_count);
    return checks->problems.count == 0;
}

static void check_edits(const struct elf_image *image, const struct manifest *manifest,
                        bool is_sound, struct verification *checks)
{
    struct error change;
    if (patched_check_unchanged(image, manifest, &change))
        lines_add(&checks->passed,
                  "edits: all %zu match the manifest, and undoing them gives the original's hash",
                  manifest->edit_count);
    else
        lines_add(&checks->problems, "%s; %sit cannot be restored", change.text,
                  is_sound ? "the patch is still in place, but " : "");
}

static void check_bundle(const char *path, const struct elf_image *image,
                         const struct manifest *manifest, struct verification *checks)
{
    struct path folder =
        manifest->loader ? (struct path){"standalone"} : bundle_find(path, manifest);
    size_t before = checks->problems.count;
    if (manifest->loader)
        cargo_check(image, manifest, &checks->problems);
    else
        bundle_check(folder.text, image->arch, manifest, &checks->problems);
    if (checks->problems.count == before)
        lines_add(&checks->passed, "%s: has the hooks library%s", folder.text,
                  manifest->hook_count ? " and every stored hook" : "");
}

bool verify_file(const char *path, struct verification *checks, struct error *error)
{
    struct elf_image image;
    struct manifest manifest = {0};
    bool done = elf_open(&image, path, error);

    if (done && patched_manifest(&manifest, &image, error)) {
        check_edits(&image, &manifest, check_structure(&image, &manifest, checks), checks);
        check_bundle(path, &image, &manifest, checks);
        lief_check(&image, path, checks);
    } else if (done && manifest.version <= MANIFEST_VERSION_STANDALONE) {
        lines_add(&checks->problems, "%s", error->text);
    } else {
        done = blame(path, error);
    }
    elf_close(&image);
    return done;
}

void verification_free(struct verification *checks)
{
    lines_free(&checks->passed);
    lines_free(&checks->problems);
}
