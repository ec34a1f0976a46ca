# The tests and benchmarks for a real GPU. See docs/gpu.md.

GPU_RESULTS ?= gpu-results
GPU_WHEELS ?= gpu-wheels
GPU_LACKS ?= platformdirs pydantic
GPU_PYTHON_VERSION ?= 3.12
GPU_SECONDS ?= 450

# A part that runs over is interrupted, as by Ctrl-C, and so still writes what it has. Without
# --foreground the signal would come twice, and the second could cut its tidying short.
IN_TIME := timeout --foreground --signal INT --kill-after 20 $(GPU_SECONDS)

.PHONY: gpu-wheels test-gpu test-gpu-ready
.PHONY: test-gpu-suite test-gpu-bert test-gpu-others test-gpu-tuned

# For a GPU's machine that has no network. Run it elsewhere, and take the folder along.
gpu-wheels:
	$(PYTHON) -m pip download --only-binary :all: --dest $(GPU_WHEELS) \
		--python-version $(GPU_PYTHON_VERSION) --platform manylinux2014_x86_64 $(GPU_LACKS)

# The most telling part comes first, and one that fails does not stop the next.
test-gpu:
	$(MAKE) --keep-going test-gpu-suite test-gpu-bert test-gpu-others test-gpu-tuned

# The parts take $(PYTHON) as it is, with tilecast from this folder and the wheels unpacked in build/.
test-gpu-%: export PYTHONPATH := $(CURDIR)/src:$(CURDIR)/build/gpu$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu-%: export PYTHONUNBUFFERED := 1
test-gpu-%: export TILECAST_CUDA_INTERPRET := 0
test-gpu-%: export HF_HUB_OFFLINE := 1
test-gpu-%: SHELL := bash
test-gpu-%: .SHELLFLAGS := -o pipefail -c

test-gpu-ready:
	$(if $(wildcard $(GPU_WHEELS)/*.whl),$(PYTHON) -m pip install --quiet --no-index --no-deps \
		--upgrade --target build/gpu $(GPU_WHEELS)/*.whl)
	mkdir -p $(GPU_RESULTS)
	$(PYTHON) -c "import tilecast; print(tilecast.tensor([0], device='cuda').device)"

test-gpu-suite: test-gpu-ready
	$(IN_TIME) $(PYTHON) -m pytest tests/cuda -m "slow or not slow" --verbose \
		--numprocesses auto --maxprocesses 12 --dist worksteal \
		--junit-xml $(GPU_RESULTS)/suite.xml 2>&1 | tee $(GPU_RESULTS)/suite.log

PEER := --peer torch.compile:reduce-overhead
test-gpu-bert: ENTRIES := --name BERT --skip-padding --sub-batch 64 $(PEER)
test-gpu-others: ENTRIES := --name RESNET50 --name T5 $(PEER)
# This peer takes minutes to set up, and would hold up the others' results.
test-gpu-tuned: ENTRIES := --name BERT_LARGE_BATCH64 --peer torch.compile:max-autotune
test-gpu-bert test-gpu-others test-gpu-tuned: test-gpu-%: test-gpu-ready
	$(IN_TIME) $(PYTHON) -m tilecast bench --suite benchmarks/from_configs.toml $(ENTRIES) \
		--device cuda --precision 16bit --peer-precision bfloat16 --jobs 12 --rounds 10 \
		--results $(GPU_RESULTS)/$*.json 2>&1 | tee $(GPU_RESULTS)/$*.log
