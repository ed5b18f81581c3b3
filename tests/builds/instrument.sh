#!/usr/bin/env bash
# Usage: [CC=compiler] instrument.sh FOLDER FLAGS...
# Puts an importable fastload in FOLDER/lib whose kernels have Cython's index checks and the given
# instrumentation. The kernels in the source tree are left alone.
set -euo pipefail
cd "$(dirname "$0")/../.."
folder=$1
shift
export CC=${CC:-gcc}

# setuptools rebuilds a kernel when its source changes, but not when the flags do.
recipe="$* $($CC --version) $(python -VV) $(cksum <setup.py)"
if [[ "$(cat "$folder/recipe" 2>/dev/null)" != "$recipe" ]]; then
    rm -rf "$folder"
    mkdir -p "$folder"
    echo "$recipe" >"$folder/recipe"
fi
find "$folder" -name '*.py' -delete # or a module that was removed would live on

if ! FASTLOAD_CHECKED=1 LDSHARED="$CC -shared" CFLAGS="$* -fno-omit-frame-pointer" \
    python setup.py build --build-lib "$folder/lib" --build-temp "$folder/temp" \
    >"$folder/build.log" 2>&1; then
    cat "$folder/build.log" >&2
    exit 1
fi
