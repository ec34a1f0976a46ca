PYTHON ?= python3
BIN := .venv/bin
DEMO_MODEL ?= distilbert/distilbert-base-cased-distilled-squad
GPU_RESULTS ?= gpu-results
GPU_TESTS := $(wildcard tests/cuda/test_*.py)

.PHONY: demo test test-gpu lint bench

demo: .venv/has-torch
	$(BIN)/tilecast run $(DEMO_MODEL) \
		--question "What does tilecast turn a model into?" \
		--context "tilecast is written in pure Python. It turns a model into native code in a few seconds."

# Many tests start a process, which imports tilecast from the bytecode written here.
test: .venv/has-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Installs nothing: it takes $(PYTHON) as it is, with tilecast from this folder.
test-gpu: export PYTHONPATH := $(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu: export TILECAST_CUDA_INTERPRET := 0
test-gpu: export HF_HUB_OFFLINE := 1
test-gpu:
	$(PYTHON) -c "import tilecast; print(tilecast.tensor([0], device='cuda').device)"
	mkdir -p $(GPU_RESULTS)
	$(MAKE) --jobs --keep-going --output-sync $(GPU_TESTS:tests/cuda/%.py=gpu-%)
	$(PYTHON) -m tilecast bench --suite benchmarks/from_configs.toml --device cuda \
		--name BERT_LARGE_BATCH1 --name BERT_LARGE_BATCH64 --name RESNET50_BATCH64 \
		--precision 16bit --peer torch --results $(GPU_RESULTS)/bench.json

# Each file has a process of its own, since most of the time goes to compiling kernels.
gpu-test_%:
	$(PYTHON) -m pytest --quiet tests/cuda/test_$*.py --junit-xml $(GPU_RESULTS)/$*.xml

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
