#!/usr/bin/env bash
# usage: seeds.sh PREFIX CORPUS
# Makes each fuzzer's seeds, in CORPUS/NAME, from our own sources and the cupatch in PREFIX.
set -euo pipefail

fixtures=$(realpath "$(dirname "$0")/../../fixtures")
cupatch=$(realpath "$1")/bin/cupatch
mkdir -p "$2" && cd "$2"
mkdir -p cudart elf manifest
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# A small file gives each mutation a better chance to hit a table.
small() { cc -s -Wl,-z,noseparate-code,-z,norelro "$@"; }

echo 'void *dlsym(void *, const char *); int main(void) { return !dlsym(0, "libcuda.so.1"); }' \
    >"$scratch/app.c"
echo 'char huge[3000000000];' >"$scratch/huge.c"
small "$scratch/app.c" -ldl -o elf/pie
small "$scratch/app.c" -ldl -no-pie -Wl,--hash-style=sysv,-rpath,/opt -o elf/fixed
small "$scratch/app.c" -shared -fPIC -Wl,--spare-dynamic-tags=1,-soname,lib.so -o elf/library
small -shared -nostdlib -DSLOTS "$fixtures/cudart/model.S" -o elf/near
cat elf/pie "$scratch/app.c" >elf/appended

mkdir -p object_file
echo 'void _Z31__device_stub__ZN1a3addIfEEvPT_Pf(void) {}' >"$scratch/stub.c"
cc -g -gz -shared -nostdlib -Wl,-z,noseparate-code,-z,norelro,--build-id "$scratch/stub.c" \
    -o object_file/symbols
objcopy --strip-all --add-gnu-debuglink=object_file/symbols elf/pie object_file/linked

# A static cudart, for each machine that there is a compiler for.
x86_compiler=x86_64-linux-gnu-gcc
[[ $(uname -m) != x86_64 ]] || x86_compiler="cc"
if command -v "$x86_compiler" >/dev/null; then
    x86() {
        "$x86_compiler" -s -shared -nostdlib -Wl,-z,noseparate-code,-z,norelro \
            "$fixtures/cudart/model.S" "$@"
    }
    for option in SLOTS ODD_ONES INSERTED; do
        x86 -D"$option" -o "cudart/$option"
    done
    x86 -mcmodel=medium "$scratch/huge.c" -o elf/far
fi

# The same for aarch64. Its own fuzzer takes eight bytes that pick a case, and then a function.
mkdir -p aarch64
if command -v aarch64-linux-gnu-gcc >/dev/null; then
    arm() {
        aarch64-linux-gnu-gcc -s -shared -nostdlib -Wl,-z,norelro,-z,max-page-size=4096 \
            "$fixtures/cudart/model.S" "$@"
    }
    arm -DSLOTS -DODD_ONES -o cudart/aarch64
    arm -o elf/aarch64-near
    arm -mbranch-protection=standard "$scratch/huge.c" -o elf/aarch64-far
    aarch64-linux-gnu-objcopy -O binary -j .text elf/aarch64-far "$scratch/text"
    for at in $(seq 0 16 800); do
        printf '%b' "\\0$((at % 3))\\01\\0\\030\\0\\020\\0\\0" >"aarch64/$at"
        dd if="$scratch/text" bs=16 skip=$((at / 16)) count=4 status=none >>"aarch64/$at"
    done
fi

for name in pie near appended; do
    "$cupatch" "elf/$name" -q -o "elf/$name.hooked" --hook elf/library --set LOG=stderr \
        --runtime-dir "$scratch/libs"
    objcopy -O binary -j .cupatch.manifest "elf/$name.hooked" "manifest/$name"
done

"$cupatch" elf/pie -q -o "$scratch/standalone" --standalone --hook elf/library
objcopy -O binary -j .cupatch.manifest "$scratch/standalone" manifest/standalone
mkdir -p unpack
head -c 3000 elf/pie >unpack/program

# Under a small limit a trace has small blocks, and tallies.
driver=$(realpath "$(dirname "$cupatch")/../fixtures/driver")
cc -I"$fixtures/driver" "$fixtures/programs/steps.c" "$driver/libcuda.so.1" -Wl,-rpath,"$driver" \
    -pthread -o "$scratch/steps"
"$cupatch" "$scratch/steps" -q --set TRACE_LIMIT=128K --set GPU_TIME=1
CUPATCH_STACKS=1 CUPATCH_TRACE=trace/short "$scratch/steps.hooked" device:1 load alloc:0:64 mixed:9 [ unknown ] free:0
CUPATCH_STACKS=1 CUPATCH_TRACE=trace/fault CUPATCH_FAIL=cuCtxSynchronize:when=2:error=700 \
    "$scratch/steps.hooked" device:0 load launch:0:1 sync:1 [ launch:1:1 ] launch:0:2 sync:1
CUPATCH_TRACE=trace/capped "$scratch/steps.hooked" load alloc:0:64 "(" mixed:600 ")"
CUPATCH_TRACE=trace/packed CUPATCH_TRACE_DETAIL=work CUPATCH_TRACE_LIMIT='' "$scratch/steps.hooked" \
    device:99 load alloc:0:64 mixed:400

# A pool, its blocks, and a leak.
torch=$fixtures/stand_in_torch
c++ -std=c++17 -shared -fPIC "$torch/core.cpp" -pthread -o "$scratch/libc10.so"
c++ -std=c++17 -I"$fixtures/driver" -include "$torch/allocator.cpp" -x c++ - -x none "$scratch/libc10.so" \
    "$driver/libcuda.so.1" -Wl,-rpath,"$driver" -o "$scratch/tensors" \
    <<<'int main() { tensor_free(tensor_new(9), 9); tensor_new(5); }'
"$cupatch" "$scratch/tensors" -q --set TRACE_LIMIT=128K
CUPATCH_STACKS=1 CUPATCH_TRACE=trace/tensors "$scratch/tensors.hooked"

# A killed run's records lie unpacked in the tail, whose check the fuzzer makes again.
mkdir -p recording
cc -I"$fixtures/driver" "$fixtures/replay/steps.c" "$driver/libcuda.so.1" -Wl,-rpath,"$driver" \
    -o "$scratch/recorded"
"$cupatch" "$scratch/recorded" -q
CUPATCH_STACKS=1 CUPATCH_RECORD=recording/whole "$scratch/recorded.hooked" many later fault
CUPATCH_RECORD=recording/killed "$scratch/recorded.hooked" variable launch later clear pinned \
    launch crash || true
CUPATCH_RECORD=recording/changes "$scratch/recorded.hooked" wide crash || true
truncate -s 2K recording/killed recording/changes
toolkit=${CUDA_HOME:-/usr/local/cuda}
if [[ -e $toolkit/include/cuda.h ]]; then
    cc -I"$toolkit/include" "$fixtures/objects/windowed.c" "$driver/libcuda.so.1" -Wl,-rpath,"$driver" \
        -pthread -ldl -o "$scratch/windowed"
    "$cupatch" run --record recording/window --window profiler "$scratch/windowed" \
        graph step start step crash &>/dev/null || true
    truncate -s 4K recording/window
fi

# Unwind tables, from their index on. A realigned frame and a PLT have expressions. The linker
# complains of the second file, and leaves its records unsorted.
mkdir -p cfi
cc -O2 -fexceptions -D_GNU_SOURCE -shared -fPIC "$fixtures/unwind/frames.c" -o "$scratch/compiled"
cc -shared "$fixtures/unwind/assembly.S" -o "$scratch/assembled"
for name in compiled assembled; do
    objcopy -O binary -j .eh_frame_hdr -j .eh_frame "$scratch/$name" "cfi/$name"
done

mkdir -p typed_text
printf 'CUPATCH_FAIL="cuMem*,!cuMemFree:when=2"\r' >typed_text/setting
printf 'RECORD_WINDOW=range:a:b:1,000-2_000' >typed_text/window
printf 'cupatch_mem_limit' >typed_text/name
printf '\xef\xbb\xbf /* CUPATCH: -DA */\r\n# include "a.h"\n#include <b.h>' >typed_text/source
printf 'cupatch sources 1\r\nfile a\nhash 1\nname b\\n\noption -DA\n' >typed_text/options

# Without a toolkit, PTX is the only device code that there is.
mkdir -p device_image
cp "$fixtures"/../runtime/tools/device_malloc/device/*.ptx device_image/
if nvcc=$(PATH=${CUDA_HOME:-/usr/local/cuda}/bin:$PATH command -v nvcc); then
    device() { "$nvcc" -arch="$1" "${@:3}" device_image/detours.ptx -o "device_image/$2"; }
    "$nvcc" -cubin -arch=sm_75 "$fixtures/device_malloc/kernels.cu" -o device_image/kernels
    "$nvcc" -ptx -lineinfo "$fixtures/swap/loop.cu" -o device_image/variables
    device sm_90 lines -cubin -lineinfo
    device sm_120 linked -cubin
    device sm_90 relocatable -cubin -rdc=true
    device sm_90 lz4 -fatbin -Xfatbin=-compress-all,-compress-mode=speed
    device sm_90 zstd -fatbin -Xfatbin=-compress-all,-compress-mode=size
fi
