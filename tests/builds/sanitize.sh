#!/usr/bin/env bash
# Runs the tests on kernels built with AddressSanitizer, UBSan and Cython's index checks.
# Arguments other than --build-only go to pytest. It needs Linux and gcc.
set -euo pipefail
cd "$(dirname "$0")/../.."

CC=gcc bash tests/builds/instrument.sh build/sanitize \
    -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
[[ ${1-} != --build-only ]] || exit 0

# Subprocesses inherit all of this. PYTHONSAFEPATH keeps the source tree off sys.path, and
# PYTHONMALLOC gives each small object guard bytes of its own.
export PYTHONPATH=$PWD/build/sanitize/lib PYTHONSAFEPATH=1 PYTHONMALLOC=malloc
# Python frees little at exit, and tests count on a huge allocation being refused. Recording a
# stack for every allocation would double the time.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0:quarantine_size_mb=32
export UBSAN_OPTIONS=print_stacktrace=1
# The sanitizer must load first, and it looks for C++'s exception functions as it does.
preload="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so.6)"
# Merely importing a framework takes long under the sanitizer, and the sweeps take two minutes.
# These run only when an argument names them.
slow=(--ignore=tests/{formats/test_tensorflow,adapters/test_{torch,dask},damage/test_sweeps}.py)
# These are about documents, processes and servers, and reach no kernel that the others don't.
slow+=(--ignore=tests/{package/test_{docs,examples,training_examples}.py,storage/{remote,test_cache.py}})
slow+=(--ignore=tests/{adapters/test_{keras,loader,two_ranks},batching/test_processes}.py)

# A report ends the process, so it must not go into pytest's capture of descriptor 2. A failed
# index check in a noexcept kernel is an unraisable exception, which by default only warns.
run_tests() {
    LD_PRELOAD=$preload python -m pytest -q --capture=sys \
        -W error::pytest.PytestUnraisableExceptionWarning \
        -m "not memory and not tensorflow and not slow" -k "not torch and not dask" "${slow[@]}" "$@"
}

run_tests tests/builds/check_instrumented.py
run_tests "$@"
if (($# == 0)); then
    set -- tests/api/test_{bounds,convert,out}.py tests/tables/test_fast_paths.py \
        tests/kernels/test_{assert_all,fill_uniform}.py \
        tests/formats/test_{example,example_fast_paths,tfrecord,tfrecord_skip}.py
fi
FASTLOAD_SIMD=portable run_tests "$@"
