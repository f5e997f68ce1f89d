#include "tools/output/describe.h"

#include "api/values.h"

void describe_call(struct buffer *out, const struct cupatch_call *call, struct work *work)
{
    unsigned char bytes[API_ENCODED_LIMIT];
    bool returned = !(call->flags & CUPATCH_UNWOUND) && !(call->function->flags & CUPATCH_UNKNOWN);
    struct api_encoded_call encoded = {
        .function = call->function,
        .bytes = bytes,
        .size = returned ? api_encode(call, bytes) : api_encode_arguments(call, bytes),
        .result = call->result,
        .returned = returned,
    };

    struct cupatch_launch launch;
    if (call->function->flags & CUPATCH_LAUNCH) {
        launch = *work_launch(work);
        launch.name = kernel_display_name(work_name(work));
        encoded.launch = &launch;
    }
    api_print_call(out, &encoded);
}
