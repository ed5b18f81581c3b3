#!/usr/bin/env bash
# Builds kernels.c, resample.c and ops.c with gcc and clang for x86-64 and aarch64, runs each build
# on its fast and its portable path (ARM under qemu), and requires the same bits from all. It needs
# an x86-64 host with AVX2.
set -euo pipefail
. tests/builds/needs.sh
needs gcc "apt-get install gcc"
needs clang "apt-get install clang"
needs aarch64-linux-gnu-gcc "apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross"
needs qemu-aarch64 "apt-get install qemu-user"

work=build/arm
mkdir -p $work/{kernels,resample,ops}
make -s -j "$(nproc)" -f - $work/{kernels,resample,ops}/{gcc,clang}-{x86,arm} <<'RULES'
gcc-x86 = gcc
gcc-arm = aarch64-linux-gnu-gcc -static
clang-x86 = clang
clang-arm = clang --target=aarch64-linux-gnu -static
headers = tests/builds/check.h $(wildcard fastload/_kernels/c/*.h)
compile = $($*) -std=c11 -D_DEFAULT_SOURCE -O3 -ffp-contract=off -Wall -Wextra -Werror \
	-Ifastload/_kernels $< -lm -o $@
build/arm/kernels/%: tests/builds/kernels.c $(headers)
	$(compile)
build/arm/resample/%: tests/builds/resample.c $(headers)
	$(compile)
build/arm/ops/%: tests/builds/ops.c $(headers)
	$(compile)
RULES

# try PROGRAM/BUILD SIMD PATHS [EMULATOR...]: PATHS is what the build must say that it chose.
try() {
    local output=$work/$1-$2.txt
    FASTLOAD_SIMD=$2 "${@:4}" $work/$1 >$output
    diff <(echo "$3") <(head -1 $output)
    diff <(tail -n +2 $work/${1%/*}/gcc-x86-portable.txt) <(tail -n +2 $output)
    echo "$1 ($3): $(tail -1 $output) agree"
}

for compiler in gcc clang; do
    try kernels/$compiler-x86 portable "avx2=0 crc=0"
    try kernels/$compiler-x86 auto "avx2=1 crc=1"
    try kernels/$compiler-arm portable "avx2=0 crc=0" qemu-aarch64
    try kernels/$compiler-arm auto "avx2=0 crc=1" qemu-aarch64
    for program in resample ops; do
        try $program/$compiler-x86 portable "avx2=0"
        try $program/$compiler-x86 auto "avx2=1"
        try $program/$compiler-arm auto "avx2=0" qemu-aarch64
    done
done

# MSVC itself isn't available, but clang can take its branches. They need only these few
# declarations from Microsoft's headers. Unlike MSVC, clang needs -m flags to see the intrinsics.
mkdir -p $work/msvc
touch $work/msvc/{string,math,malloc,setjmp}.h
cat >$work/msvc/stdlib.h <<'HEADER'
#include <stddef.h>
char *getenv(const char *);
int strcmp(const char *, const char *), memcmp(const void *, const void *, size_t);
char *strcpy(char *, const char *), *strstr(const char *, const char *);
void *memchr(const void *, int, size_t);
typedef int jmp_buf[64];
int setjmp(jmp_buf);
void longjmp(jmp_buf, int);
void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);
void *malloc(size_t);
void free(void *);
double trunc(double), fabs(double), ceil(double), floor(double);
double exp(double), sin(double), cos(double);
unsigned short _byteswap_ushort(unsigned short);
unsigned long _byteswap_ulong(unsigned long);
unsigned __int64 _byteswap_uint64(unsigned __int64);
HEADER
parse() {
    printf '#include "c/%s.h"\n' "$@" |
        clang --target=x86_64-pc-windows-msvc -U__clang__ -mavx2 -mf16c -ffreestanding \
            -fsyntax-only -Wall -Werror -Wno-unused-function -isystem $work/msvc \
            -Ifastload/_kernels -x c -
}
parse move transpose crc32c varint ramp
parse jpeg png_webp wide
parse ops
echo "clang in MSVC mode accepts the MSVC branches"
