#include "tools/device_malloc/device_malloc.h"

#include "arch/machine.h"
#include "base/demangle.h"
#include "cubin/cubin.h"
#include "cubin/device_image.h"

#define MAX_TARGETS 8

struct piece {
    struct device_image image;
    struct buffer code;
};

/* One kind of GPU, and the code that the driver would pick for it. */
struct gpu_target {
    unsigned architecture;
    uint64_t devices;                  /* a bit for each of that kind */
    struct ARRAY(struct piece) pieces; /* several if the driver would link them */
};

struct rebind_state {
    struct rebinding *rebinding;
    struct error *error;
    struct gpu_target targets[MAX_TARGETS];
    size_t target_count;
    bool allocates;
    struct cubin_detours detours;
};

static void add_target(struct rebind_state *state, int device)
{
    unsigned architecture = driver_architecture(device);
    size_t i = 0;
    while (i < state->target_count && state->targets[i].architecture != architecture)
        i++;
    if (architecture && i == state->target_count && i < MAX_TARGETS)
        state->targets[state->target_count++].architecture = architecture;
    if (i < state->target_count && device < MEMORY_DEVICES)
        state->targets[i].devices |= UINT64_C(1) << device;
}

static void find_targets(struct rebind_state *state)
{
    int number = 0;
    if (!state->rebinding->for_all_devices) {
        if (cuda.cuCtxGetDevice(&number) == 0)
            add_target(state, number);
    } else if (cuda.cuDeviceGetCount(&number) == 0) {
        for (int device = 0; device < number; device++)
            add_target(state, device);
    }
}

/* The module is named after a kernel, if it can be one that allocates. */
static bool examine_piece(struct rebind_state *state, const struct piece *piece)
{
    struct cubin cubin;
    if (piece->image.kind == IMAGE_CUBIN
        && !cubin_open(&cubin, piece->code.data, piece->code.size, state->error))
        return false;
    if (!device_code_allocates(piece->image.kind, &piece->code))
        return true;

    state->allocates = true;
    struct buffer *name = &state->rebinding->name;
    struct device_kernels kernels = {0};
    struct device_kernel kernel = {0};
    bool done = device_kernels_read(&kernels, piece->image.kind, &piece->code, state->error);
    for (size_t at = 0; !kernel.allocates && at < kernels.list.count; at++) {
        kernel = kernels.list.items[at];
        buffer_truncate(name, 0);
        buffer_puts(name, "the module of ");
        demangle(name, kernel.name);
    }
    done = done && (!kernels.obstacle || error_set(state->error, "%s", kernels.obstacle));
    device_kernels_free(&kernels);
    return done;
}

static bool add_piece(struct rebind_state *state, struct gpu_target *target,
                      const struct device_image *image)
{
    struct piece *piece = array_extend(&target->pieces, 1);
    if (!piece)
        return error_set(state->error, "out of memory");
    piece->image = *image;
    return device_image_unpack(image, &piece->code, state->error) && examine_piece(state, piece);
}

static bool gather_pieces(struct rebind_state *state, struct device_code code,
                          struct gpu_target *target)
{
    struct device_image image;
    struct error no_code;
    if (device_image_choose(code, target->architecture, &image, &no_code))
        return add_piece(state, target, &image);
    for (size_t i = 0; loaded_image_part(state->rebinding->address, i, &code); i++) {
        if (device_image_choose(code, target->architecture, &image, &no_code)
            && !add_piece(state, target, &image))
            return false;
    }
    return true;
}

static bool is_readable(struct device_code code, struct error *error)
{
    struct device_images list = {0};
    bool listed = device_images_list(code, &list, error);
    bool known = list.count == 0;
    for (size_t i = 0; i < list.count; i++)
        known |= list.items[i].kind != IMAGE_OTHER;
    array_free(&list);
    return listed && (known || error_set(error, "it holds neither machine code nor PTX"));
}

static bool examine(struct rebind_state *state)
{
    struct device_code code;
    bool done = loaded_image_find(state->rebinding->address, &code, state->error)
             && is_readable(code, state->error);
    for (size_t i = 0; done && i < state->target_count; i++)
        done = gather_pieces(state, code, &state->targets[i]);
    return done;
}

/* One cubin may serve several kinds of GPU, so each gets room for the neediest wrapper. */
static bool measure_wrappers(struct rebind_state *state)
{
    struct cubin_needs *most = &state->detours.needs;
    for (size_t i = 0; i < state->target_count; i++) {
        if (state->targets[i].pieces.count == 0)
            continue;
        const struct linked *wrapper = wrapper_for(state->targets[i].architecture, state->error);
        if (!wrapper)
            return false;
        state->detours.callee = &wrapper->cubin;
        if (wrapper->needs.registers > most->registers)
            most->registers = wrapper->needs.registers;
        if (wrapper->needs.stack > most->stack)
            most->stack = wrapper->needs.stack;
    }
    return true;
}

static bool link_pieces(struct rebind_state *state, const struct gpu_target *target,
                        struct buffer *out)
{
    struct ARRAY(struct linker_input) inputs = {0};
    struct linker_job job = {.architecture = target->architecture,
                             .options = state->rebinding->options};
    ARRAY_EACH (piece, &target->pieces) {
        struct linker_input input = {piece->image.kind, {piece->code.data, piece->code.size}, 0};
        array_push(&inputs, input);
        if (piece->image.suffix && job.suffix != 'a')
            job.suffix = piece->image.suffix;
    }
    job.inputs = inputs.items;
    job.input_count = inputs.count;
    bool done = inputs.failed ? error_set(state->error, "out of memory")
                              : linker_run(&job, out, state->error);
    array_free(&inputs);
    return done;
}

/* `spare` holds the cubin if it has to be made. */
static bool open_linked(struct rebind_state *state, const struct gpu_target *target,
                        struct buffer *spare, struct cubin *cubin)
{
    const struct piece *first = target->pieces.items;
    bool ready = first->image.kind == IMAGE_CUBIN && target->pieces.count == 1
              && cubin_open(cubin, first->code.data, first->code.size, state->error)
              && !cubin->relocatable;
    return ready
        || (link_pieces(state, target, spare)
            && cubin_open(cubin, spare->data, spare->size, state->error));
}

static bool add_detours(struct rebind_state *state, const struct cubin *cubin, struct buffer *out)
{
    const struct linked *donor = detours_for(cubin->architecture, state->error);
    if (!donor)
        return false;
    struct cubin_detours detours = state->detours;
    detours.source = &donor->cubin;
    detours.needs = cubin_needs_nested(donor->needs, detours.needs);
    return cubin_detour(cubin, &detours, out, state->error);
}

/* The twin is linked now, while a failure can still leave the module as it is. */
static bool serve_device_runtime(struct rebind_state *state, const struct gpu_target *target,
                                 const struct cubin *cubin)
{
    enum device_runtime runtime = cubin_device_runtime(cubin);
    if (runtime == DEVICE_RUNTIME_NONE)
        return true;
    if (runtime == DEVICE_RUNTIME_CDP1)
        return error_set(state->error, "it uses the legacy form of dynamic parallelism, CDP1");
    state->rebinding->twin_devices |= target->devices;
    return twin_for(target->architecture, state->error) != NULL;
}

static bool rebind_target(struct rebind_state *state, const struct gpu_target *target)
{
    struct buffer *image = &state->rebinding->image;
    struct buffer linked = {0};
    struct buffer rebound = {0};
    struct cubin cubin;
    bool alone = state->target_count == 1;
    bool done = open_linked(state, target, &linked, &cubin)
             && serve_device_runtime(state, target, &cubin)
             && add_detours(state, &cubin, alone ? image : &rebound);
    if (done && !alone)
        fatbin_append(image, &(struct device_image){IMAGE_CUBIN, cubin.architecture, cubin.suffix,
                                                    .stored = {rebound.data, rebound.size}});
    buffer_free(&rebound);
    buffer_free(&linked);
    return done && (!image->failed || error_set(state->error, "out of memory"));
}

static enum verdict rebind_targets(struct rebind_state *state)
{
    if (!measure_wrappers(state))
        return NO_WRAPPER;
    for (size_t i = 0; i < state->target_count; i++) {
        if (state->targets[i].pieces.count > 0 && !rebind_target(state, &state->targets[i]))
            return REFUSED;
    }
    return REBOUND;
}

/* The linker needs a context, and a library may be loaded before there is one. */
static enum verdict rebind_in_some_context(struct rebind_state *state)
{
    void *context = NULL;
    int device = 0;
    if (cuda.cuCtxGetCurrent(&context) == 0 && cuda.cuCtxGetDevice(&device) == 0)
        return rebind_targets(state);

    while (driver_architecture(device) && cuda.cuDevicePrimaryCtxRetain(&context, device) != 0)
        device++;
    enum verdict verdict = REFUSED;
    if (driver_did(cuda.cuCtxPushCurrent_v2(context), "make a context to link in", state->error)) {
        verdict = rebind_targets(state);
        cuda.cuCtxPopCurrent_v2(&context);
    }
    cuda.cuDevicePrimaryCtxRelease_v2(device);
    return verdict;
}

static void rebind_deeply(void *context)
{
    struct rebinding *rebinding = context;
    struct rebind_state state = {
        .rebinding = rebinding,
        .error = &rebinding->error,
        .detours = {.imports = {"malloc", "free"}, .functions = {"cupatch_malloc", "cupatch_free"}},
    };
    buffer_printf(&rebinding->name, "the module at %p", rebinding->address);
    find_targets(&state);
    if (!examine(&state))
        rebinding->verdict = state.allocates ? REFUSED : UNREADABLE;
    else
        rebinding->verdict = state.allocates ? rebind_in_some_context(&state) : LEFT_ALONE;

    for (struct gpu_target *target = state.targets; target < state.targets + MAX_TARGETS;
         target++) {
        ARRAY_EACH (piece, &target->pieces)
            buffer_free(&piece->code);
        array_free(&target->pieces);
    }
}

/* The compiler and the linker take far more stack than the program's own load would. */
void rebind(struct rebinding *rebinding)
{
    on_large_stack(rebind_deeply, rebinding);
}

void rebinding_free(struct rebinding *rebinding)
{
    buffer_free(&rebinding->name);
    buffer_free(&rebinding->image);
}
