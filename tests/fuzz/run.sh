#!/usr/bin/env bash
# Usage: run.sh [SECONDS [TARGET...]]
# Fuzzes the targets of tests/support/fuzz_targets.py side by side, for 300 seconds by default.
# Each keeps its corpus, its log and any failing input in build/fuzz-work/TARGET.
# It needs Linux on x86-64, and clang.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=${1:-300}
targets=("${@:2}")
((${#targets[@]})) || targets=(files examples layouts pickles images tars recordio)

python -c "import atheris" 2>/dev/null || python -m pip install -q atheris
CC=clang bash tests/builds/instrument.sh build/fuzz -fsanitize=address,fuzzer-no-link
runtime=$(python -c "import atheris; print(atheris.path())")/asan_with_fuzzer.so

export PYTHONPATH=$PWD/build/fuzz/lib:$PWD/tests/support PYTHONMALLOC=malloc
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0:quarantine_size_mb=32
export OPENBLAS_NUM_THREADS=1

pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true' EXIT
for target in "${targets[@]}"; do
    work=build/fuzz-work/$target
    mkdir -p "$work/corpus"
    LD_PRELOAD=$runtime python tests/fuzz/fuzz.py "$target" "$work/corpus" \
        -max_total_time="$seconds" -max_len=8192 -timeout=20 -rss_limit_mb=1024 \
        -artifact_prefix="$work/" >"$work/log" 2>&1 &
    pids+=($!)
done

status=0
for k in "${!targets[@]}"; do
    log=build/fuzz-work/${targets[k]}/log
    if wait "${pids[k]}"; then
        echo "${targets[k]}: $(grep '^Done' "$log"), $(grep -o 'cov: [0-9]*' "$log" | tail -1)"
    else
        echo "${targets[k]} FAILED; the end of $log follows"
        tail -n 60 "$log"
        status=1
    fi
done
pids=()
exit $status
