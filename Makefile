PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint docs

run: .venv/.run
	$(BIN)/clew replay examples/long-run.json --window 8000

test: .venv/.dev
	$(BIN)/python -m compileall -q src  # or, where Python may write no bytecode, each subprocess compiles anew
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.run
	$(BIN)/python docs/reference.py

.venv/.run: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: .venv/.run
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
