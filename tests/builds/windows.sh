#!/usr/bin/env bash
# Cross-builds the kernels with MinGW and runs the tests on Windows' Python under Wine.
# Arguments go to pytest. The first run downloads Python and packages into build/windows.
set -euo pipefail
. tests/builds/needs.sh
needs wine "apt-get install wine wine64"
needs x86_64-w64-mingw32-gcc "apt-get install gcc-mingw-w64-x86-64-win32"

work=$PWD/build/windows
mkdir -p "$work/kernels"

if [ ! -f "$work/python/python.exe" ]; then
    needs micromamba "see mamba.readthedocs.io; it fetches Windows' Python from conda-forge"
    micromamba create -q -y -p "$work/python" --platform win-64 -c conda-forge python=3.11
fi

# pip evaluates markers for this system, so it would leave out colorama, which pytest needs there.
packages=$(python -c "
import tomllib
with open('pyproject.toml', 'rb') as file:
    project = tomllib.load(file)
wanted = [*project['project']['dependencies'], *project['dependency-groups']['test'], 'colorama']
# The shell would split a marker at its spaces, and each of ours holds for Python 3.11.
print(*(each.partition(';')[0] for each in wanted))")
if [ "$packages" != "$(cat "$work/site/packages.txt" 2>/dev/null)" ]; then
    rm -rf "$work/site"
    # idx2numpy has no wheel, and pip builds nothing for another platform. It is pure Python.
    python -m pip install -q --target "$work/site" --no-deps idx2numpy
    python -m pip install -q --target "$work/site" --platform win_amd64 --python-version 3.11 \
        --no-warn-conflicts --only-binary=:all: ${packages/idx2numpy/six}
    echo "$packages" >"$work/site/packages.txt"
fi

# Without Microsoft's own ucrtbase, which comes with this Python, importing numpy aborts.
export WINEDLLOVERRIDES='mscoree,mshtml=;ucrtbase=n,b'
export WINEPREFIX=$work/prefix WINEPATH="Z:$work/python/Library/bin" WINEDEBUG=-all LC_ALL=C.UTF-8
if [ ! -f "$WINEPREFIX/ready" ]; then
    { wine wineboot --init && wine winecfg -v win10; } </dev/null >"$work/wineboot.log" 2>&1
    touch "$WINEPREFIX/ready"
fi

# Packages written in Rust, such as safetensors, import one function from a DLL that Wine 8 lacks.
primitives=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
if [ ! -f "$primitives" ]; then
    x86_64-w64-mingw32-gcc -shared -x c - -ladvapi32 -o "$primitives" <<'SOURCE'
#include <windows.h>
#include <ntsecapi.h>
BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return RtlGenRandom(data, (ULONG)size); }
SOURCE
fi

# Any command of setup.py brings the generated C up to date.
env -u FASTLOAD_CHECKED python setup.py -q --version >/dev/null
modules="$(basename -s .pyx fastload/_kernels/*.pyx) _cython"
make -s -j "$(nproc)" -f - $(printf 'build/windows/kernels/%s.pyd ' $modules) <<'RULES'
build/windows/kernels/%.pyd: build/cython/fastload/_kernels/%.c $(wildcard fastload/_kernels/c/*.h)
	x86_64-w64-mingw32-gcc -shared -O3 -ffp-contract=off -DMS_WIN64 -DPy_LIMITED_API=0x030B0000 \
		-Ifastload/_kernels -Ibuild/windows/python/include $< build/windows/python/python3.dll -o $@
RULES

# The tests run in a copy, so that no Windows binary lands in the source folder.
rm -rf "$work/tree"
mkdir "$work/tree"
tar -c --exclude=__pycache__ --exclude='*.so' --exclude=bench/data --exclude=bench/results \
    fastload tests bench examples docs *.md pyproject.toml | tar -x -C "$work/tree"
for module in $modules; do
    cp "$work/kernels/$module.pyd" "$work/tree/fastload/_kernels/"
done
cd "$work/tree"

# Python under Wine needs pipes for its standard streams, hence the `cat`.
status=0
PYTHONPATH="Z:$work/tree;Z:$work/site" \
    wine ../python/python.exe -m pytest -q -m "not tensorflow and not slow" "$@" </dev/null 2>&1 | cat || status=$?
wineserver -w
exit $status
