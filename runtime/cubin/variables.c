#include "cubin/variables.h"

#include <string.h>

#include "cubin/code_addresses.h"
#include "cubin/contents.h"

static void visit_ptx(struct ptx_text ptx, variable_visitor *visit, void *context)
{
    for (struct ptx_variable variable; ptx_next_variable(&ptx, &variable);) {
        char *name = strndup(variable.name.start, variable.name.size);
        if (name)
            visit(context, &(struct image_variable){name, false, variable.value.start != NULL});
        free(name);
    }
}

void image_each_variable(struct device_code code, unsigned architecture, variable_visitor *visit,
                         void *context)
{
    struct device_image image;
    struct buffer bytes = {0};
    struct cubin cubin;
    struct error unread;
    bool read = (device_image_for_symbols(code, architecture, &image)
                 || device_image_choose(code, architecture, &image, &unread))
             && device_image_unpack(&image, &bytes, &unread);
    if (read && image.kind == IMAGE_PTX)
        visit_ptx((struct ptx_text){buffer_text(&bytes), bytes.size}, visit, context);
    if (read && image.kind == IMAGE_CUBIN && cubin_open(&cubin, bytes.data, bytes.size, &unread)) {
        struct cubin_variable each;
        for (size_t cursor = 0; cubin_next_variable(&cubin, &cursor, &each);) {
            bool is_relocated =
                cubin_addresses(&cubin, cubin_symbol(&cubin, cursor - 1), false).end > 0;
            visit(context,
                  &(struct image_variable){each.name, each.space == CUBIN_MANAGED, is_relocated});
        }
    }
    buffer_free(&bytes);
}
