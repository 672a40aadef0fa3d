PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-gpu fuzz conformance lint bench bench-gpu

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto

test-gpu: $(VENV)/installed-dev
	$(BIN)/pytest -q -rs --gpu -m gpu

fuzz: $(VENV)/installed-dev
	PYTHONPATH=tests $(BIN)/python -m fuzz $(ARGS)

# SUITE is a checkout of data-apis/array-api-tests, with its submodule.
conformance: $(VENV)/installed-conformance
	cd $(or $(SUITE),$(error give SUITE=path/to/array-api-tests)) && \
	ARRAY_API_TESTS_MODULE=sparsum SPARSUM_DEFAULT_FORMAT=csf $(abspath $(BIN))/pytest -q --tb=no \
	array_api_tests --max-examples=2 --disable-deadline \
	--disable-extension fft --disable-extension linalg $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-gpu: $(VENV)/installed
	$(BIN)/python -m benchmarks.gpu $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
