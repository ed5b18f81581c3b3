#!/usr/bin/env bash
# Installs fastload as users do, and uses it away from the checkout: once as a wheel built from the
# sdist, and once from a git URL. The second sees only what is committed.
set -euo pipefail
. tests/builds/needs.sh
needs git "apt-get install git"

root=$PWD work=$PWD/build/install
mkdir -p "$work"
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT
unset PYTHONPATH FASTLOAD_CHECKED
export FASTLOAD_CACHE=$away/cache

# Always by path or URL, since the name on PyPI is someone else's.
# Usage: try ENVIRONMENT REQUIREMENT REQUIREMENT_WITH_IMAGES
try() {
    local python=$work/$1/bin/python
    echo "$1:"
    rm -rf "$work/$1"
    python -m venv --without-pip "$work/$1"
    mkdir "$away/$1"
    python -m pip --python "$python" install -q --no-compile "$2"
    (cd "$away/$1" && "$python" "$root/tests/builds/installed.py" package numpy)
    python -m pip --python "$python" install -q --no-compile "$3"
    (cd "$away/$1" && "$python" "$root/tests/builds/installed.py" images)
}

# A stale egg-info would add files that MANIFEST.in has forgotten, so the sdist comes from a copy.
sources=$(git ls-files --cached --others --exclude-standard -- \
    fastload setup.py pyproject.toml MANIFEST.in README.md)
digest=$(git hash-object $sources | git hash-object --stdin)
if [ "$digest" != "$(cat "$work/dist/digest" 2>/dev/null)" ]; then
    rm -rf "$work/source" "$work/dist"
    mkdir "$work/source"
    tar -c $sources | tar -x -C "$work/source"
    (cd "$work/source" && python -c "
from setuptools import build_meta
build_meta.build_sdist('../dist')") >"$work/sdist.log" 2>&1 || { cat "$work/sdist.log"; exit 1; }
    python -m pip wheel -q --no-deps --no-cache-dir -w "$work/dist" "$work"/dist/*.tar.gz
    echo "$digest" >"$work/dist/digest"
fi

wheel=$(echo "$work"/dist/fastload-*-cp311-abi3-*.whl)
try wheel "$wheel" "${wheel}[images]"
# pip keeps the wheel that it builds from a commit, so an unchanged one isn't compiled again.
url=git+file://$root@$(git rev-parse HEAD)
try git "$url" "fastload[images] @ $url"

cd "$away"
for venv in wheel git; do
    "$work/$venv/bin/fastload" --help | grep verify >/dev/null
    echo "$venv: the command runs"
done
