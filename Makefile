PYTHON ?= python3
BIN := .venv/bin
SOURCES := pyproject.toml setup.py $(wildcard src/antiphon/kernels/csrc/*)
# Two workers share the cores, so no thread may spin while it waits. ARGS=-n0 runs the tests in one process.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadfile
BENCH_GPU = $(BIN)/python -m antiphon bench --device cuda --synthetic --capacity --peer

.PHONY: run install test test-slow test-all test-cluster test-installs test-gpu lint

run: install
	$(BIN)/antiphon serve $(ARGS)

install: .venv/installed

test: .venv/installed-dev
	$(PYTEST) -m "not slow and not gpu and not cluster and not installs" $(ARGS)

test-slow: .venv/installed-dev .venv-clients/installed
	$(PYTEST) -m "slow and not gpu" $(ARGS)

test-all: test test-slow

test-cluster: .venv/installed-dev
	$(BIN)/pytest -s -m cluster tests/cluster

test-installs: .venv/installed-dev
	$(BIN)/pytest tests/installs $(ARGS)

# With BIN=FOLDER it uses the environment there and installs nothing. It needs no network.
test-gpu: $(if $(filter .venv/bin,$(BIN)),.venv/installed-dev)
	$(BIN)/python -c "import torch, sys; sys.exit(0 if torch.cuda.is_available() else 'torch finds no GPU')"
	$(BIN)/python -m pytest -m gpu tests/models/test_contract.py
	$(BIN)/python -m pytest tests/gpu/test_triton_kernels.py -k "not compiles"
	$(BENCH_GPU) moshiko --kv int8
	$(BENCH_GPU) voxtral
	$(BENCH_GPU) voxcpm2

# load-overload, load-soak, load-long-file and load-ray-delay. They are timed or long, so CI leaves them out.
load-%: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python tests/load/$(subst -,_,$*).py $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# torch goes in first, at the version we develop on; left to the resolver, the newest would arrive.
.venv/torch:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install torch==2.13.0
	touch $@

.venv/installed: .venv/torch $(SOURCES)
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: .venv/torch $(SOURCES)
	$(BIN)/pip install -e ".[dev]"
	$(BIN)/pip install --no-deps moshi==0.2.13 voxcpm==2.0.3  # oracles; they pin more than they need
	touch .venv/installed $@

.venv-clients/installed: tests/clients/requirements.txt
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/pip install -r $<
	touch $@
