#include "cuda/driver.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/lock.h"

static int missing(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

#define MISSING(name) (void *)missing,
struct driver_functions cuda = {DRIVER_FUNCTIONS(MISSING)};

/* Of threads that bind at once only the first writes, since it may go on to read without the lock.
 * Another thread may call `code` at once, and a thunk needs its slot to be filled. */
static void bind_member(cupatch_code *member, cupatch_code code)
{
    global_lock();
    if (*member != code)
        __atomic_store_n(member, code, __ATOMIC_RELEASE);
    global_unlock();
}

bool driver_bind(cupatch_code (*find)(const char *symbol))
{
#define SYMBOL(name) #name "\0"
    bool any = false;
    cupatch_code *place = (void *)&cuda;
    for (const char *symbol = DRIVER_FUNCTIONS(SYMBOL); *symbol; symbol += strlen(symbol) + 1) {
        cupatch_code code = find(symbol);
        bind_member(place++, code ? code : (cupatch_code)missing);
        any |= code != NULL;
    }
    return any;
}

bool driver_has(const void *function)
{
    return function != (const void *)missing;
}

bool driver_has_shut_down(void)
{
    return cuda.cuCtxGetCurrent(&(void *){NULL}) == CUDA_ERROR_DEINITIALIZED;
}

const char *driver_error_name(int status)
{
    const char *name = NULL;
    return cuda.cuGetErrorName(status, &name) == 0 ? name : NULL;
}

const char *driver_error(int status)
{
    const char *name = driver_error_name(status);
    return name ? name : "an unknown error";
}

bool driver_did(int status, const char *what, struct error *error)
{
    const char *name = status == 0 ? NULL : driver_error_name(status);
    return status == 0
        || (name ? error_set(error, "cannot %s: %s", what, name)
                 : error_set(error, "cannot %s: error %d", what, status));
}

bool driver_launches_wait(void)
{
    static atomic_int answer;
    if (answer == 0) {
        const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
        answer = blocking && strtol(blocking, NULL, 10) != 0 ? 1 : -1;
    }
    return answer > 0;
}

uint64_t driver_context_id(void *context)
{
    uint64_t id = 0;
    return cuda.cuCtxGetId(context, &id) == 0 ? id : 0;
}

int driver_attribute(int device, int attribute)
{
    int value = 0;
    cuda.cuDeviceGetAttribute(&value, attribute, device);
    return value;
}

unsigned driver_architecture(int device)
{
    int major = driver_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    int minor = driver_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    return (unsigned)(major * 10 + minor);
}

int driver_relax_capture(void)
{
    int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void driver_restore_capture(int mode)
{
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
}

int driver_enter_context(void *context, int *mode)
{
    int status = cuda.cuCtxPushCurrent_v2(context);
    if (status == 0)
        *mode = driver_relax_capture();
    return status;
}

void driver_leave_context(int mode)
{
    driver_restore_capture(mode);
    cuda.cuCtxPopCurrent_v2(&(void *){NULL});
}
