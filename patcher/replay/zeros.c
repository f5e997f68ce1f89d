#include "replay/zeros.h"

#include <string.h>

#define THREADS 256
#define ALIGNMENT 16

/* Less is copied sooner than the kernel is compiled. */
#define WORTH_A_KERNEL ((uint64_t)256 << 20)

/* Each block clears the mark of its piece if that is all zeros. So a kernel that does not run
 * costs only time. */
static const char kernel_text[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".visible .entry cupatch_find_zeros(.param .u64 start, .param .u64 marks)\n"
    "{\n"
    "    .reg .pred %more, %mine, %any;\n"
    "    .reg .u32 %piece, %thread, %zero;\n"
    "    .reg .u64 %at, %end, %mark;\n"
    "    .reg .b64 %low, %high, %bits;\n"
    "    mov.u32 %piece, %ctaid.x;\n"
    "    mov.u32 %thread, %tid.x;\n"
    "    ld.param.u64 %at, [start];\n"
    "    mad.wide.u32 %at, %piece, 1048576, %at;\n"
    "    add.u64 %end, %at, 1048576;\n"
    "    mad.wide.u32 %at, %thread, 16, %at;\n"
    "    mov.b64 %bits, 0;\n"
    "next:\n"
    "    ld.global.v2.b64 {%low, %high}, [%at];\n"
    "    or.b64 %bits, %bits, %low;\n"
    "    or.b64 %bits, %bits, %high;\n"
    "    add.u64 %at, %at, 4096;\n"
    "    setp.lt.u64 %more, %at, %end;\n"
    "    @%more bra next;\n"
    "    setp.ne.b64 %mine, %bits, 0;\n"
    "    bar.red.or.pred %any, 0, %mine;\n"
    "    setp.eq.and.u32 %mine, %thread, 0, !%any;\n"
    "    ld.param.u64 %mark, [marks];\n"
    "    mad.wide.u32 %mark, %piece, 1, %mark;\n"
    "    mov.u32 %zero, 0;\n"
    "    @%mine st.global.u8 [%mark], %zero;\n"
    "    ret;\n"
    "}\n";

_Static_assert(RECORDING_PIECE == 1048576 && THREADS * ALIGNMENT == 4096, "as in the kernel");

bool is_all_zero(const char *bytes, size_t size)
{
    return size == 0 || (*bytes == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static uint64_t whole_pieces(struct range range)
{
    return range.address % ALIGNMENT ? 0 : range.size / RECORDING_PIECE;
}

static bool run_kernel(struct replay *replay, void *function, const struct range *actual,
                       size_t count, struct range marks, struct buffer *out)
{
    void *stream = replay->context->copy_stream;
    if (!must(replay->error, cuMemsetD8Async, marks.address, 1, marks.size, stream))
        return false;
    CUlaunchConfig config = {0, 1, 1, THREADS, 1, 1, .hStream = stream};
    for (uint64_t i = 0, mark = marks.address; i < count; mark += config.gridDimX, i++) {
        uint64_t start = actual[i].address;
        config.gridDimX = whole_pieces(actual[i]);
        if (config.gridDimX > 0
            && !must(replay->error, cuLaunchKernelEx, &config, function, (void *[]){&start, &mark},
                     NULL))
            return false;
    }
    return read_device(replay, marks, out);
}

/* Gives a mark for each whole piece; or none, as where the driver may not compile PTX. */
static bool mark_pieces(struct replay *replay, const struct range *actual, size_t count,
                        struct buffer *out)
{
    struct range marks = {0};
    void *module = NULL;
    void *function = NULL;
    for (size_t i = 0; i < count; i++)
        marks.size += whole_pieces(actual[i]);
    if (marks.size < WORTH_A_KERNEL / RECORDING_PIECE || contexts_capture(replay)
        || drive(cuModuleLoadData, &module, kernel_text) != 0)
        return true;
    bool ready = drive(cuModuleGetFunction, &function, module, "cupatch_find_zeros") == 0
              && drive(cuMemAlloc_v2, &marks.address, marks.size) == 0;
    bool done = !ready || run_kernel(replay, function, actual, count, marks, out);
    if (ready)
        drive(cuMemFree_v2, marks.address);
    drive(cuModuleUnload, module);
    return done;
}

bool zeros_skip(struct replay *replay, const struct range *actual, size_t count,
                struct ranges *rest)
{
    struct buffer marks = {0};
    bool marked = mark_pieces(replay, actual, count, &marks);
    for (size_t i = 0, first = 0; marked && i < count; first += whole_pieces(actual[i++])) {
        bool joins = false;
        for (uint64_t piece = 0; piece * RECORDING_PIECE < actual[i].size; piece++) {
            uint64_t left = actual[i].size - piece * RECORDING_PIECE;
            uint64_t size = left < RECORDING_PIECE ? left : RECORDING_PIECE;
            bool kept =
                !marks.size || piece >= whole_pieces(actual[i]) || marks.data[first + piece];
            if (kept && joins)
                rest->items[rest->count - 1].size += size;
            else if (kept)
                kept = array_push(rest, {actual[i].address + piece * RECORDING_PIECE, size});
            joins = kept;
        }
    }
    buffer_free(&marks);
    return marked && (!rest->failed || error_set(replay->error, "out of memory"));
}

/* The record's ranges, at their actual addresses. */
static bool locate(struct replay *replay, const struct record *record, struct ranges *actual)
{
    const struct range *recorded = (const void *)record->bytes;
    for (size_t i = 0; i < record->size / sizeof *recorded; i++) {
        uint64_t address = memory_locate(recorded[i], MAPPED, replay->error);
        if (!address)
            return false;
        array_push(actual, {address, recorded[i].size});
    }
    return !actual->failed || error_set(replay->error, "out of memory");
}

bool play_zero_write(struct replay *replay, const struct record *record)
{
    void *stream = replay->context->copy_stream;
    struct ranges actual = {0};
    bool done = locate(replay, record, &actual);
    ARRAY_EACH (each, &actual)
        done = done && must(replay->error, cuMemsetD8Async, each->address, 0, each->size, stream);
    array_free(&actual);
    return done && must(replay->error, cuStreamSynchronize, stream);
}

static uint64_t recorded_address(const struct record *record, const struct ranges *actual,
                                 uint64_t address)
{
    const struct range *recorded = (const void *)record->bytes;
    size_t i = 0;
    while (i + 1 < actual->count && address - actual->items[i].address >= actual->items[i].size)
        i++;
    return recorded[i].address + (address - actual->items[i].address);
}

/* Leaves the first piece that differs from `zeros` in `replay->spare`. Else `found` stays empty. */
static bool find_stray_write(struct replay *replay, const struct ranges *rest, const char *zeros,
                             struct range *found)
{
    ARRAY_EACH (each, rest) {
        for (uint64_t done = 0; done < each->size; done += RECORDING_PIECE) {
            uint64_t left = each->size - done;
            struct range piece = {each->address + done,
                                  left < RECORDING_PIECE ? left : RECORDING_PIECE};
            if (!read_device(replay, piece, &replay->spare))
                return false;
            if (compare_data(&replay->tolerance, zeros, replay->spare.data, piece.size).offset
                < piece.size) {
                *found = piece;
                return true;
            }
        }
    }
    return true;
}

/* All of the record is one readback. */
bool play_zero_read(struct replay *replay, const struct record *record)
{
    static char zeros[RECORDING_PIECE];
    struct ranges actual = {0};
    struct ranges rest = {0};
    struct range found = {0};
    bool done = locate(replay, record, &actual)
             && zeros_skip(replay, actual.items, actual.count, &rest)
             && find_stray_write(replay, &rest, zeros, &found);
    if (found.size > 0)
        found.address = recorded_address(record, &actual, found.address);
    if (done)
        readback_judge(replay, found, zeros, found.size > 0 ? replay->spare.data : zeros,
                       &replay->outcome->history);
    array_free(&actual);
    array_free(&rest);
    return done;
}
