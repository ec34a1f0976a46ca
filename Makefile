PYTHON ?= python3
BIN := .venv/bin
SERVE_MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo serve test test-slow lint bench

# From an ONNX file, since torch would bring gigabytes of CUDA libraries on Linux.
demo: .venv/has-onnx
	$(BIN)/python examples/search.py

serve: .venv/has-torch .venv/has-serve
	$(BIN)/tilecast serve $(SERVE_MODEL) --precision 8bit

# Many tests start a process, which imports tilecast from the bytecode written here.
test: .venv/has-dev
	$(BIN)/python -m compileall -q src
	$(PYTEST)

test-slow: .venv/has-dev
	$(PYTEST) -m slow

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/has-bench
	$(BIN)/tilecast bench

# Installs one extra, and again whenever the requirements change. Pip is left to show its progress,
# since torch alone can take minutes.
.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

include tests/gpu.mk tests/platforms.mk
