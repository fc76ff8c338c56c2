# `make train` and `make test` need only Python 3.10 or later. They install everything else into .venv.

PYTHON ?= python3
BIN := .venv/bin
# Compiling only the modules that get imported, once, saves a minute of installing.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test quick soak gpu lint docs

train: .venv/.train
	$(BIN)/mpirun -np 2 $(BIN)/sb-lstm train --settings examples/first_run.toml --out runs/first
	$(BIN)/sb-lstm evaluate runs/first

test: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "not thorough"

# For everyday work: no jobs of several ranks, no real upstream, and few compilations.
quick: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "quick and not thorough"

# The variants that `make test` leaves out, and then thousands of drawn combinations of features, for hours.
# `make soak SEEDS="300 301"` draws others.
# Each seed has a process of its own, so that what TensorFlow keeps of each export does not add up.
SEEDS ?= $(shell seq 100 199)
JOBS ?= 2
soak: .venv/.dev
	$(BIN)/pytest -n $(JOBS) --dist loadfile -m thorough
	echo $(SEEDS) | xargs -n 1 -P $(JOBS) sh -c 'SEED=$$0 $(BIN)/pytest -q --timeout 0 tests/combinations'

# On a machine with an NVIDIA GPU: check it against the CPU, and time both.
gpu: .venv/.dev
	$(BIN)/pip install --quiet --no-compile --editable ".[gpu]"
	$(BIN)/pytest tests/compiled/test_device.py
	$(BIN)/python benchmarks/device.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build --strict --quiet

.venv/.train: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable ".[mpich]"
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@ .venv/.train

$(BIN)/python:
	$(PYTHON) -m venv .venv
