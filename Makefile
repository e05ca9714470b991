PYTHON ?= python3
BIN := .venv/bin
# CUDA 12 drivers need `make demo CUDA=cu12`.
CUDA ?= cu13

# There is a worker for each core already, so BLAS's own threads would only spin.
test test-slow: export OMP_NUM_THREADS := 1
# Tests start many interpreters, and without bytecode each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-slow lint bench

demo: .venv/.$(CUDA)
	$(BIN)/warpsmith demo

test: .venv/.dev
	$(BIN)/pytest -q -n auto -m "not slow"

test-slow: .venv/.dev
	$(BIN)/pytest -q -n auto -m slow

test-all: test test-slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.dev
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.report

# One stamp for each extra of pyproject.toml.
.venv/.%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
