# A thin front for CMake.
#
#   make           the library, the kiln command and the MIOpen stand-in; needs only a C compiler and CMake
#   make demo      runs each operation on the best device here
#   make train     trains a small network on Fashion-MNIST, or on the folder that DATA= names
#   make python    the Python package, in build/python
#   make test      the C and Python tests
#   make test-slow the tests that download real models, and those that build and install packages
#   make test-arm  the C tests of the CPU code, cross-compiled for aarch64 and run under qemu-user
#   make lint      formatting, static analysis and types
#   make sanitize  the C tests under ASan and UBSan
#   make test-races threads that share plans, with all of the library under ThreadSanitizer
#   make fuzz      libFuzzer on each reader of outside input, for FUZZ_SECONDS each
#   make test-huge every pass around 2^31 and 2^32 elements, on the CPU and on a GPU if there is one
#
# All but the first install the Debian packages that they lack, and put Python packages into .venv. Where there is
# micromamba, `make test` puts AMD's compiler into .rocm; without it, the tests that need that are skipped.

BUILD ?= build
VENV ?= .venv
ROCM ?= .rocm
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 600
FUZZERS ?= description calls solution tuning cache driver

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: all demo train python test test-slow test-arm test-huge test-races lint sanitize fuzz clean compiler test-tools

PYTHON := $(abspath $(VENV))/bin/python
CONFIGURE = cmake -S . --log-level=WARNING $(CMAKE_FLAGS)
WITH_PYTHON = -DKILN_PYTHON=ON -DPython_EXECUTABLE=$(PYTHON)
COMPILE = cmake --build $(BUILD) -j $(JOBS)
# Tests start Python many times, and PyTorch is installed without its bytecode.
PYTEST = PYTHONDONTWRITEBYTECODE= PYTHONPATH=$(abspath $(BUILD))/python $(PYTHON) -m pytest -q
# The tests compile GPU kernels even where there is no GPU, with the NVRTC that PyTorch brings.
NVRTC = $(firstword $(KILN_NVRTC) $(shell ls $(abspath $(VENV))/lib/*/site-packages/nvidia/*/lib/libnvrtc.so.*))
# PyTorch also brings CUDA's headers, and its Triton has NVIDIA's disassembler and HIP's headers.
PACKAGES = $(shell ls -d $(abspath $(VENV))/lib/*/site-packages | head -1)
VENDORS = KILN_NVRTC=$(NVRTC) PATH="$$PATH:$(PACKAGES)/triton/backends/nvidia/bin:$(abspath $(ROCM))/bin" \
	KILN_HIPRTC=$(firstword $(KILN_HIPRTC) $(shell find $(abspath $(ROCM))/lib -name libhiprtc.so.6 2>/dev/null)) \
	KILN_VENDOR_HEADERS=$(dir $(NVRTC))../include:$(PACKAGES)/triton/backends/amd/include:$(abspath $(ROCM))/include
# Tests run side by side, so their idle threads must not spin.
CTEST = $(VENDORS) OMP_WAIT_POLICY=passive ctest -j $(JOBS) --output-on-failure --no-tests=error --test-dir

all:
	$(CONFIGURE) -B $(BUILD) -DKILN_TESTS=OFF -DKILN_PYTHON=OFF
	$(COMPILE)

demo: compiler all
	$(BUILD)/bin/kiln demo

train: compiler all
	@tools/need zlib1g-dev $(if $(DATA),,dataset-fashion-mnist)
	$(COMPILE) --target train
	$(BUILD)/bin/train $(if $(DATA),"$(DATA)")

python: $(VENV)/installed
	$(CONFIGURE) -B $(BUILD) $(WITH_PYTHON)
	$(COMPILE) --target kiln_python

test: test-tools $(if $(shell command -v micromamba),$(ROCM)/installed)
	$(CONFIGURE) -B $(BUILD) -DKILN_TESTS=ON $(WITH_PYTHON)
	$(COMPILE) --target all train
	$(CTEST) $(BUILD)
	$(PYTEST)

test-slow: python
	@tools/need git alsa-utils python-matplotlib-data
	$(PYTEST) -m slow

# Compiling takes longer than emulating, so there is little optimisation.
ARM_TESTS = test_activation test_conv_calls test_conv_refusals test_device test_execute test_growth test_layer_refusals \
            test_layers test_number test_planner test_rnn test_tensor test_tuning test_verify
ARM_CMOCKA = $(abspath $(BUILD))/arm/cmocka
test-arm: compiler
	@tools/need gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
	tools/unpack arm64 $(ARM_CMOCKA) libcmocka0 libcmocka-dev
	$(CONFIGURE) -B $(BUILD)/arm --toolchain $(abspath cmake/aarch64.cmake) -DKILN_TESTS=ON -DCMAKE_BUILD_TYPE=None \
	    -DCMAKE_C_FLAGS="-Og -isystem $(ARM_CMOCKA)/usr/include" \
	    -DCMOCKA_LIBRARY=$(ARM_CMOCKA)/usr/lib/aarch64-linux-gnu/libcmocka.so
	cmake --build $(BUILD)/arm -j $(JOBS) --target sweep $(ARM_TESTS)
	$(CTEST) $(BUILD)/arm -R "^(sweep_.*|$$(echo $(ARM_TESTS) | tr ' ' '|'))$$"

test-huge: test-tools
	$(CONFIGURE) -B $(BUILD) -DKILN_TESTS=ON
	$(COMPILE) --target edges
	$(CTEST) $(BUILD) -j 1 -C huge -L huge --verbose

lint: test-tools
	@tools/need git clang-format clang-tidy libomp-dev
	git ls-files -z '*.c' '*.h' '*.cpp' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(CONFIGURE) -B $(BUILD) -DKILN_TESTS=ON $(WITH_PYTHON)
	$(PYTHON) tools/tidy.py $(BUILD)

# Tests labelled "kernels" only plan, compile or simulate GPU code, which the sanitizers do not see. Some others ask for
# more memory than there is.
sanitize: test-tools
	$(CONFIGURE) -B $(BUILD)/sanitize -DKILN_TESTS=ON -DKILN_SANITIZE=address,undefined
	cmake --build $(BUILD)/sanitize -j $(JOBS)
	ASAN_OPTIONS=allocator_may_return_null=1 $(CTEST) $(BUILD)/sanitize --label-exclude kernels

test-races: test-tools
	$(CONFIGURE) -B $(BUILD)/races -DKILN_TESTS=ON -DKILN_SANITIZE=thread
	cmake --build $(BUILD)/races -j $(JOBS) --target test_races
	$(CTEST) $(BUILD)/races -R test_races

fuzz: test-tools
	@tools/need clang libclang-rt-dev libomp-dev
	CC=clang CXX=clang++ $(CONFIGURE) -B $(BUILD)/fuzz -DKILN_TESTS=ON -DKILN_SANITIZE=address,undefined,fuzzer-no-link
	cmake --build $(BUILD)/fuzz -j $(JOBS) --target $(FUZZERS:%=fuzz_%)
	for name in $(FUZZERS); do KILN_NVRTC=$(NVRTC) tests/fuzz/run.sh $(BUILD)/fuzz $$name $(FUZZ_SECONDS) || exit; done

clean:
	rm -rf $(BUILD)

compiler:
	@{ command -v cc && command -v cmake; } >/dev/null || tools/need gcc libc6-dev cmake

test-tools: $(VENV)/installed
	@tools/need libcmocka-dev zlib1g-dev pkgconf

$(VENV)/installed: tests/requirements.txt | compiler
	@tools/need g++ python3-dev python3-venv
	test -x $(PYTHON) || python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --no-compile -r $<
	touch $@

$(ROCM)/installed: tools/get-rocm
	$< $(abspath $(ROCM))
	touch $@
