PYTHON ?= python3
BIN := .venv/bin
DEMO_MODEL ?= distilbert/distilbert-base-cased-distilled-squad

.PHONY: demo test lint bench

demo: .venv/has-torch
	$(BIN)/tilecast run $(DEMO_MODEL) \
		--question "What does tilecast turn a model into?" \
		--context "tilecast is written in pure Python. It turns a model into native code in a few seconds."

test: .venv/has-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/has-bench
	$(BIN)/tilecast bench

# Installs one extra, and again whenever the requirements change.
.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
