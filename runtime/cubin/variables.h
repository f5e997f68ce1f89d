/* The variables of an image, as the driver would load it. */
#ifndef CUPATCH_CUBIN_VARIABLES_H
#define CUPATCH_CUBIN_VARIABLES_H

#include "cubin/device_image.h"

struct image_variable {
    const char *name;
    bool is_managed;         /* known only in a cubin */
    bool may_hold_addresses; /* that the driver fills in as it loads the image */
};

typedef void variable_visitor(void *context, const struct image_variable *variable);

/* Visits none of an image that cannot be read. */
void image_each_variable(struct device_code code, unsigned architecture, variable_visitor *visit,
                         void *context);

#endif
