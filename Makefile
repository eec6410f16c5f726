PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint install gpu-check

run: install
	$(BIN)/python -m src.train $(ARGS)

test: install
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

gpu-check: install
	$(BIN)/python benchmarks/gpu_check.py gpu-check.txt

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: .venv/installed
	@:

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
