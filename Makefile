PYTHON ?= python3
BIN := .venv/bin
TORCH := 2.13.0
JS_CLIENT := @openai/agents-realtime@0.20.0
# With UV=PATH that installs, which is several times faster than pip. It does not read pip's settings.
install_into = $(if $(UV),$(UV) pip install --python $(1)/bin/python,$(1)/bin/pip install)
INSTALL = $(call install_into,.venv) -c constraints.txt
SOURCES := constraints.txt pyproject.toml setup.py $(wildcard src/antiphon/kernels/cpu/csrc/*)
# The workers share the cores, so no thread may spin while it waits. ARGS=-n0 runs the tests in one process.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/pytest --dist loadfile --no-loadscope-reorder
BENCH_GPU = $(BIN)/python -m antiphon bench --device cuda --synthetic --capacity --peer

.PHONY: run install test test-slow test-long test-all test-cluster test-installs test-gpu lint constraints

run: install
	$(BIN)/antiphon serve $(ARGS)

install: .venv/installed

test: .venv/installed-dev
	$(PYTEST) -n 2 -m "not slow and not long and not gpu and not cluster and not installs" $(ARGS)

# Many of these wait for a timeout or play audio in real time, so a third worker fills the gaps.
test-slow: .venv/installed-dev .venv-clients/installed
	$(PYTEST) -n 3 -m "slow and not long and not gpu" $(ARGS)

test-long: .venv/installed-dev
	$(PYTEST) -n 2 -m "long and not gpu" $(ARGS)

test-all: test test-slow test-long

test-cluster: .venv/installed-dev
	$(BIN)/pytest -s -m cluster tests/e2e/cluster

test-installs: .venv/installed-dev
	$(BIN)/pytest tests/installs $(ARGS)

# With BIN=FOLDER it uses the environment there and installs nothing. With ARGS="--speech FOLDER" it needs no network.
test-gpu: $(if $(filter .venv/bin,$(BIN)),.venv/installed-dev)
	$(BIN)/python -c "import torch, sys; sys.exit(0 if torch.cuda.is_available() else 'torch finds no GPU')"
	$(BIN)/python -m pytest -m gpu tests/models/test_contract.py
	$(BIN)/python -m pytest tests/kernels/cuda/test_triton_kernels.py -k "not compiles"
	$(BENCH_GPU) moshiko --kv int8
	$(BENCH_GPU) voxtral $(ARGS)
	$(BENCH_GPU) voxcpm2

# load-overload, load-soak and the others in tests/load. They are timed or long, so CI leaves them out.
load-%: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python tests/load/$(subst -,_,$*).py $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Keeps every pin that still fits pyproject.toml. ARGS=--upgrade takes the newest of all but torch.
constraints: .venv/installed-dev
	echo torch==$(TORCH) | $(BIN)/uv pip compile pyproject.toml - --extra dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make constraints" --quiet --output-file constraints.txt $(ARGS)

# torch goes in first, and by pip, which takes a CPU build where its settings offer one.
.venv/torch:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install torch==$(TORCH)
	touch $@

.venv/installed: .venv/torch $(SOURCES)
	$(INSTALL) -e .
	touch $@

.venv/installed-dev: .venv/torch $(SOURCES)
	$(INSTALL) -e ".[dev]"
	$(INSTALL) --no-deps moshi==0.2.13 voxcpm==2.0.3  # oracles; they pin more than they need
	$(INSTALL) --no-deps pipecat-ai==1.15.0  # for the end-of-turn model in its wheel
	touch .venv/installed $@

.venv-clients/installed: tests/e2e/clients/requirements.txt
	$(PYTHON) -m venv .venv-clients
	$(call install_into,.venv-clients) -r $<
	if command -v npm; then cd .venv-clients && npm pack --silent $(JS_CLIENT) | xargs tar xzf; fi
	touch $@
