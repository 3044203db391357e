PYTHON ?= python3
BIN := .venv/bin
SOURCES := pyproject.toml setup.py $(wildcard src/antiphon/kernels/csrc/*)

.PHONY: run install test test-slow test-all lint

run: install
	$(BIN)/antiphon serve $(ARGS)

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest -m "not slow" $(ARGS)

test-slow: .venv/installed-dev .venv-clients/installed
	$(BIN)/pytest -m slow $(ARGS)

test-all: test test-slow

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
	$(BIN)/pip install --no-deps moshi==0.2.13  # an oracle; it pins an older torch than it needs
	touch .venv/installed $@

.venv-clients/installed: tests/clients/requirements.txt
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/pip install -r $<
	touch $@
