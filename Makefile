# Each target sets up what it needs in .venv. Only Python 3.11+ and a C compiler are assumed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
KERNELS := $(wildcard fastload/_kernels/*.pyx fastload/_kernels/*.pxd fastload/_kernels/c/*.h)
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-slow test-tensorflow test-remote lint docs bench sanitize fuzz
.PHONY: test-windows test-arm test-install clean
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/built $(VENV)/has-demo
	$(BIN)/python examples/demo.py build/demo.png

# Tests that need torch or dask are skipped until `make .venv/has-frameworks` installs those.
test: $(VENV)/built $(VENV)/has-test
	$(BIN)/python -m pytest -q -n 2 -m "not tensorflow and not slow" $(ARGS)

# These take long, or start several processes, a server or a large framework.
test-slow: $(VENV)/built $(VENV)/has-test $(VENV)/has-frameworks
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m "slow and not tensorflow" \
		--ignore tests/storage/remote $(ARGS)

test-tensorflow: $(VENV)/built $(VENV)/has-test $(VENV)/has-frameworks
	$(BIN)/python -m pytest -q -m tensorflow $(ARGS)

# This starts SeaweedFS on 127.0.0.1, which micromamba installs the first time.
test-remote: $(VENV)/built $(VENV)/has-test $(VENV)/has-frameworks
	bash tests/storage/remote/seaweed.sh $(BIN)/python -m pytest -q tests/storage/remote $(ARGS)

lint: $(VENV)/built $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml \
		--allowlist .ci/stubtest-allowlist fastload._kernels
	$(BIN)/cython-lint $(filter-out %.h,$(KERNELS))
	$(BIN)/python .ci/check_cython.py

docs: $(VENV)/built $(VENV)/has-docs
	$(BIN)/sphinx-build -q --fail-on-warning --fresh-env -c docs . build/docs

bench: $(VENV)/built $(VENV)/has-bench
	$(BIN)/python -m pytest -q bench --benchmark-quiet $(ARGS)

sanitize: $(VENV)/built $(VENV)/has-test
	bash tests/builds/sanitize.sh $(ARGS)

fuzz: $(VENV)/built $(VENV)/has-test
	bash tests/fuzz/run.sh $(ARGS)

test-windows: $(VENV)/has-build
	bash tests/builds/windows.sh $(ARGS)

test-arm: $(VENV)/has-build
	bash tests/builds/arm.sh

test-install: $(VENV)/has-build
	bash tests/builds/install.sh

clean:
	rm -rf build dist $(VENV)/built fastload/_kernels/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"

# has-NAME installs the dependency group NAME of pyproject.toml.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --group $*
	touch $@

# setuptools has a note for every editable install, which pip would print as a warning.
$(VENV)/built: $(VENV)/has-build setup.py $(KERNELS)
	PYTHONWARNINGS="ignore:Editable installation" $(BIN)/python -m pip install -q --no-build-isolation -e .
	touch $@
