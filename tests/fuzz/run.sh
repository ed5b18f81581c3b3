#!/usr/bin/env bash
# Usage: run.sh [SECONDS [TARGET...]]
# Fuzzes targets of tests/support/fuzz_targets.py, by default all of them for 120 seconds each.
# As many run side by side as there are cores. FASTLOAD_SIMD=portable fuzzes the plain C paths.
# Each keeps its corpus, its log and any failing input in build/fuzz-work/TARGET.
# It needs Linux on x86-64, and clang.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=${1:-120}
targets=("${@:2}")

python -c "import atheris" 2>/dev/null || python -m pip install -q atheris
# Undefined behaviour traps, since only one sanitizer's runtime can be loaded. The check of
# pointers is left out because it objects to adding 0 to the null pointer of an empty vector.
CC=clang bash tests/builds/instrument.sh build/fuzz -fsanitize=address,undefined,fuzzer-no-link \
    -fsanitize-trap=undefined -fno-sanitize=pointer-overflow
# The ordinary build lists the targets, since the instrumented one can't load without its runtime.
((${#targets[@]})) || read -ra targets < <(
    PYTHONPATH=tests/support python -Pc "import fuzz_targets as f; print(*f.TARGETS)"
)
runtime=$(python -c "import atheris; print(atheris.path())")/asan_with_fuzzer.so

export PYTHONPATH=$PWD/build/fuzz/lib:$PWD/tests/support PYTHONMALLOC=malloc
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0:quarantine_size_mb=32
export OPENBLAS_NUM_THREADS=1

pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true' EXIT
status=0
while ((${#targets[@]})); do
    running=("${targets[@]:0:$(nproc)}")
    targets=("${targets[@]:$(nproc)}")
    for target in "${running[@]}"; do
        work=build/fuzz-work/$target
        mkdir -p "$work/corpus"
        LD_PRELOAD=$runtime python tests/fuzz/fuzz.py "$target" "$work/corpus" \
            -max_total_time="$seconds" -max_len=8192 -timeout=20 -rss_limit_mb=1024 \
            -artifact_prefix="$work/" >"$work/log" 2>&1 &
        pids+=($!)
    done
    for k in "${!running[@]}"; do
        log=build/fuzz-work/${running[k]}/log
        if wait "${pids[k]}"; then
            echo "${running[k]}: $(grep '^Done' "$log"), $(grep -o 'cov: [0-9]*' "$log" | tail -1)"
        else
            echo "${running[k]} FAILED; the end of $log follows"
            tail -n 60 "$log"
            status=1
        fi
    done
    pids=()
done
exit $status
