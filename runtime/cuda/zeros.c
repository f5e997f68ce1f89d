#include "cuda/zeros.h"

#include <string.h>

#include "base/buffer.h"
#include "cuda/driver.h"
#include "format/recording/layout.h"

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

static int run_kernel(void *function, const struct range *ranges, size_t count, void *stream,
                      struct range marks, char *out)
{
    CUlaunchConfig config = {0, 1, 1, THREADS, 1, 1, .hStream = stream};
    int status = cuda.cuMemsetD8Async(marks.address, 1, marks.size, stream);
    for (uint64_t i = 0, mark = marks.address; !status && i < count; mark += config.gridDimX, i++) {
        uint64_t start = ranges[i].address;
        config.gridDimX = whole_pieces(ranges[i]);
        if (config.gridDimX > 0)
            status = cuda.cuLaunchKernelEx(&config, function, (void *[]){&start, &mark}, NULL);
    }
    status = status ? status : cuda.cuMemcpyDtoHAsync_v2(out, marks.address, marks.size, stream);
    return status ? status : cuda.cuStreamSynchronize(stream);
}

/* Gives a mark for each whole piece; or none, as where the driver may not compile PTX. */
static int mark_pieces(const struct range *ranges, size_t count, void *stream, struct buffer *out)
{
    struct range marks = {0};
    void *module = NULL;
    void *function = NULL;
    int status = 0;
    for (size_t i = 0; i < count; i++)
        marks.size += whole_pieces(ranges[i]);
    if (marks.size < WORTH_A_KERNEL / RECORDING_PIECE || !stream
        || cuda.cuModuleLoadData(&module, kernel_text) != 0)
        return 0;
    if (cuda.cuModuleGetFunction(&function, module, "cupatch_find_zeros") == 0
        && cuda.cuMemAlloc_v2(&marks.address, marks.size) == 0) {
        if (buffer_extend(out, marks.size))
            status = run_kernel(function, ranges, count, stream, marks, out->data);
        cuda.cuMemFree_v2(marks.address);
    }
    cuda.cuModuleUnload(module);
    return status;
}

int zeros_skip(const struct range *ranges, size_t count, void *stream, struct ranges *rest)
{
    struct buffer marks = {0};
    int status = mark_pieces(ranges, count, stream, &marks);
    for (size_t i = 0, first = 0; !status && i < count; first += whole_pieces(ranges[i++])) {
        bool joins = false;
        for (uint64_t piece = 0; piece * RECORDING_PIECE < ranges[i].size; piece++) {
            uint64_t left = ranges[i].size - piece * RECORDING_PIECE;
            uint64_t size = left < RECORDING_PIECE ? left : RECORDING_PIECE;
            bool kept =
                !marks.size || piece >= whole_pieces(ranges[i]) || marks.data[first + piece];
            if (kept && joins)
                rest->items[rest->count - 1].size += size;
            else if (kept)
                kept = array_push(rest, {ranges[i].address + piece * RECORDING_PIECE, size});
            joins = kept;
        }
    }
    buffer_free(&marks);
    return status;
}

void zeros_split(struct range range, const char *bytes, run_visitor *visit, void *context)
{
    size_t start = 0;
    for (size_t at = 0; at + RECORDING_PIECE <= range.size; at += RECORDING_PIECE) {
        if (!is_all_zero(bytes + at, RECORDING_PIECE))
            continue;
        if (at > start)
            visit(context, (struct range){range.address + start, at - start}, bytes + start);
        visit(context, (struct range){range.address + at, RECORDING_PIECE}, NULL);
        start = at + RECORDING_PIECE;
    }
    if (range.size > start)
        visit(context, (struct range){range.address + start, range.size - start}, bytes + start);
}
