# The tests on other processors, systems and releases. See docs/platforms.md.

.PHONY: test-arm test-windows test-versions test-oldest test-newest

# Or each run would compile torch's and NumPy's sources again, and under QEMU slowly.
test-arm test-windows test-oldest test-newest: export PYTHONDONTWRITEBYTECODE :=

UV := $(BIN)/uv pip install --quiet --requirements pyproject.toml
WHEELS_FOR := $(UV) --python $(BIN)/python --python-version 3.11 --only-binary :all: \
	--constraints constraints.txt pytest --python-platform

# Arm: Debian's Python for it, under QEMU, which is about 25 times slower than the host.
ARM := build/arm
ARM_TESTS ?= $(addprefix tests/cpu/test_,arm.py portability.py formats.py integer_products.py jit.py)

test-arm: export QEMU_LD_PREFIX := $(ARM)/root
# The kernels use neither of these, and libraries that do are slow to emulate.
test-arm: export QEMU_CPU := max,sve=off,pauth=off
test-arm: $(ARM)/has-python $(ARM)/has-wheels
	PYTHONPATH=src:$(ARM)/site qemu-aarch64 $(ARM)/root/usr/bin/python3 \
		-m pytest -k "not portable" $(ARM_TESTS)

$(ARM)/has-python:
	mkdir -p $(ARM)
	mmdebstrap --quiet --variant=extract --skip=check/qemu --architectures=arm64 \
		--include=python3,libstdc++6 bookworm $(ARM)/root
	touch $@

$(ARM)/has-wheels: .venv/has-dev
	$(WHEELS_FOR) aarch64-manylinux_2_28 --target $(ARM)/site
	touch $@

# Windows: conda-forge's Python for it, under Wine. With 3.12, torch asks Wine 8 for what it lacks.
WINDOWS := $(CURDIR)/build/windows
WINDOWS_TESTS ?= tests/runtime tests/onnx_files/test_programs.py \
	$(addprefix tests/cpu/test_,portability.py pool.py jit.py host_steps.py) \
	tests/cpu/test_ops.py::test_function_on_edge_values

test-windows: export WINEPREFIX := $(WINDOWS)/wine
test-windows: export WINEDEBUG := -all
# Or torch's OpenMP asks about NUMA nodes, which Wine 8 cannot answer.
test-windows: export KMP_AFFINITY := disabled
# Python cannot start under Wine 8 with a file as a standard stream, so each is a pipe.
test-windows: SHELL := bash
test-windows: .SHELLFLAGS := -o pipefail -c
# NumPy needs Microsoft's own C library, which conda-forge brings. Wine's debugger would hang a crash.
test-windows: $(WINDOWS)/has-python $(WINDOWS)/has-wheels
	wine winecfg -v win10
	true | WINEDLLOVERRIDES="ucrtbase=n,b;winedbg.exe=d" PYTHONPATH="Z:$(CURDIR)/src;Z:$(WINDOWS)/site" \
		wine $(WINDOWS)/python/python.exe -m pytest -k "not portable" $(WINDOWS_TESTS) 2>&1 | cat

# Rust's libraries get random bytes from a DLL that Wine 8 lacks, so this forwards to an older call.
$(WINDOWS)/has-python:
	micromamba create --quiet --yes --prefix $(WINDOWS)/python --platform win-64 \
		--channel conda-forge python=3.11
	printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > $(WINDOWS)/random.def
	x86_64-w64-mingw32-ld --shared --entry 0 $(WINDOWS)/random.def \
		--output $(WINDOWS)/python/bcryptprimitives.dll
	touch $@

# JAX is left out: under Wine 8 it crashes as it lowers even `x + 1`.
$(WINDOWS)/has-wheels: .venv/has-dev
	$(WHEELS_FOR) windows --extra torch --extra onnx onnxruntime --target $(WINDOWS)/site
	touch $@

# Releases: the oldest that pyproject.toml allows of each package that it names, and the newest.
# These are the front ends' tests that lean most on those packages' insides.
VERSION_TESTS ?= $(addprefix tests/pytorch/test_,capture.py internals.py sizes_from_data.py \
		torch_compile.py) \
	$(addprefix tests/hub/test_,mapping.py pretrained.py generation.py::test_encoder_decoders \
		generation.py::test_searches_that_reorder_or_crop_the_cache) \
	tests/stablehlo/test_functions.py

# Each has a floor, or its very first release would count as the oldest.
TESTS_NEED := "pytest>=9" "pytest-xdist>=3.8" "flax>=0.12.8" "peft>=0.19" "sentence-transformers>=6"

test-versions:
	$(MAKE) --keep-going test-oldest test-newest

test-oldest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest
test-oldest test-newest: test-%: .venv/has-dev
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python build/$*
	$(UV) --python build/$* --extra torch --extra jax --resolution $(RESOLUTION) --upgrade \
		--only-binary :all: $(TESTS_NEED)
	$(BIN)/uv pip install --quiet --python build/$* --no-deps --editable .
	$(BIN)/uv pip freeze --python build/$* | grep -E '^(torch|transformers|jax|numpy)='
	build/$*/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(VERSION_TESTS)
