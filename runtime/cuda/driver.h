/*
 * The CUDA driver, as cupatch itself calls it: `cuda.cuCtxGetCurrent(&context)`. Types and
 * constants are generated from the API tables. To use another function, add it to the list.
 */
#ifndef CUPATCH_CUDA_DRIVER_H
#define CUPATCH_CUDA_DRIVER_H

#include <cupatch/abi.h>

#include "base/error.h"
#include "generated/driver.h"

/* clang-format off */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuArray3DGetDescriptor_v2) X(cuCtxCreate_v2) X(cuCtxDestroy_v2) X(cuCtxFromGreenCtx)         \
    X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxGetId) X(cuCtxGetLimit) X(cuCtxPopCurrent_v2)      \
    X(cuCtxPushCurrent_v2) X(cuCtxRecordEvent) X(cuCtxSetCurrent) X(cuCtxSetLimit)                 \
    X(cuCtxSynchronize) X(cuDeviceCanAccessPeer) X(cuDeviceGetAttribute) X(cuDeviceGetCount)       \
    X(cuDeviceGetName) X(cuDevicePrimaryCtxGetState) X(cuDevicePrimaryCtxRelease_v2)               \
    X(cuDevicePrimaryCtxRetain) X(cuDeviceTotalMem_v2) X(cuDriverGetVersion) X(cuEventCreate)      \
    X(cuEventDestroy_v2) X(cuEventElapsedTime) X(cuEventQuery) X(cuEventRecord)                    \
    X(cuEventSynchronize) X(cuFuncGetAttribute) X(cuFuncGetModule) X(cuFuncGetName)                \
    X(cuFuncGetParamCount) X(cuFuncGetParamInfo) X(cuFuncLoad) X(cuFuncSetAttribute)               \
    X(cuFuncSetCacheConfig) X(cuGetErrorName) X(cuGraphAddDependencies) X(cuGraphAddKernelNode)    \
    X(cuGraphChildGraphNodeGetGraph) X(cuGraphDestroy) X(cuGraphDestroyNode)                       \
    X(cuGraphExecGetFlags) X(cuGraphExecKernelNodeSetParams_v2) X(cuGraphGetNodes)                 \
    X(cuGraphKernelNodeGetAttribute) X(cuGraphKernelNodeGetParams)                                 \
    X(cuGraphKernelNodeGetParams_v2) X(cuGraphLaunch) X(cuGraphMemAllocNodeGetParams)              \
    X(cuGraphMemFreeNodeGetParams) X(cuGraphMemcpyNodeGetParams) X(cuGraphMemsetNodeGetParams)     \
    X(cuGraphNodeGetDependencies_v2) X(cuGraphNodeGetType) X(cuGraphRemoveDependencies) X(cuInit)  \
    X(cuKernelGetFunction) X(cuKernelGetLibrary) X(cuKernelGetName) X(cuKernelGetParamCount)       \
    X(cuKernelGetParamInfo) X(cuLaunchHostFunc) X(cuLaunchKernel) X(cuLaunchKernelEx)              \
    X(cuLibraryGetGlobal) X(cuLibraryGetKernelCount) X(cuLibraryGetManaged) X(cuLibraryGetModule)  \
    X(cuLibraryLoadData) X(cuLibraryUnload) X(cuLinkAddData_v2) X(cuLinkComplete)                  \
    X(cuLinkCreate_v2) X(cuLinkDestroy) X(cuMemAddressFree) X(cuMemAddressReserve)                 \
    X(cuMemAlloc_v2) X(cuMemCreate) X(cuMemExportToShareableHandle) X(cuMemFree_v2)                \
    X(cuMemGetAllocationGranularity) X(cuMemGetInfo_v2) X(cuMemHostAlloc)                          \
    X(cuMemHostGetDevicePointer_v2) X(cuMemHostRegister_v2) X(cuMemImportFromShareableHandle)      \
    X(cuMemMap) X(cuMemRelease) X(cuMemSetAccess) X(cuMemUnmap) X(cuMemcpy3DAsync_v2)              \
    X(cuMemcpyDtoDAsync_v2) X(cuMemcpyDtoHAsync_v2) X(cuMemcpyHtoDAsync_v2) X(cuMemsetD2D16Async)  \
    X(cuMemsetD2D32Async) X(cuMemsetD2D8Async) X(cuMemsetD8Async) X(cuModuleGetFunction)           \
    X(cuModuleGetFunctionCount) X(cuModuleGetGlobal_v2) X(cuModuleLoadData) X(cuModuleLoadDataEx)  \
    X(cuModuleUnload) X(cuPointerGetAttributes) X(cuStreamCreate) X(cuStreamDestroy_v2)            \
    X(cuStreamGetCaptureInfo_v2) X(cuStreamGetCaptureInfo_v3) X(cuStreamGetCtx)                    \
    X(cuStreamGetFlags) X(cuStreamIsCapturing) X(cuStreamQuery) X(cuStreamSynchronize)             \
    X(cuStreamWaitEvent) X(cuStreamWriteValue32_v2) X(cuStreamWriteValue64_v2)                     \
    X(cuSurfObjectDestroy) X(cuTexObjectDestroy) X(cuThreadExchangeStreamCaptureMode)
/* clang-format on */

/* One that the driver lacks answers CUDA_ERROR_NOT_SUPPORTED. */
extern struct driver_functions {
#define DRIVER_MEMBER(name) name##_type *name; /* NOLINT(bugprone-macro-parentheses) */
    DRIVER_FUNCTIONS(DRIVER_MEMBER)
} cuda;

/* Fills `cuda` with what `find` gives, which is NULL for a missing function. False if all are.
 * Threads may do so at once. */
bool driver_bind(cupatch_code (*find)(const char *symbol));

/* Takes a member of `cuda`. */
bool driver_has(const void *function);

/* It does so in an exit handler, and cudart releases its contexts later than that. */
bool driver_has_shut_down(void);

/* NULL if the driver has no name for it. */
const char *driver_error_name(int status);

/* For a message: the name, or words that say that there is none. */
const char *driver_error(int status);

/* Whether the status is 0. The error says what could not be done. */
bool driver_did(int status, const char *what, struct error *error);

/* Whether a launch returns only when its kernel has ended. */
bool driver_launches_wait(void);

/* Tells a context from an earlier one with the same handle; 0 if the driver cannot. */
uint64_t driver_context_id(void *context);

/* A CUdevice_attribute; 0 if the driver cannot tell. */
int driver_attribute(int device, int attribute);

/* 90 for sm_90; 0 if there is no such device. */
unsigned driver_architecture(int device);

/* While another thread captures a stream in global mode, many calls would fail and spoil that
 * capture, unless this thread's mode is relaxed. Returns the mode to go back to. */
int driver_relax_capture(void);
void driver_restore_capture(int mode);

/* Makes a context current, with that mode relaxed. Gives the status; after 0 the caller leaves. */
int driver_enter_context(void *context, int *mode);
void driver_leave_context(int mode);

#endif
