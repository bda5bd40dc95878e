# Short cuts; the build itself is CMake's.
BUILD ?= build
JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
CMAKE_FLAGS ?=
MAKEFLAGS += --no-print-directory
SECONDS ?= 600
PYTHON ?= python3

# Lets the packaging test's builds, in other folders, reuse this one's objects.
export CCACHE_BASEDIR := $(CURDIR)

.PHONY: all demo test test-cpp bench bench-model bench-selection bench-triton bench-engine bench-vllm \
  bench-sglang bench-live bench-live-tests bench-decode bench-paged bench-moe bench-gemm_fp8 sanitize fuzz races lint format setup configure configure-python wheel install clean

all: configure
	cmake --build $(BUILD) -j $(JOBS) --target wavetune wavetune_cli

demo: configure
	cmake --build $(BUILD) -j $(JOBS) --target wavetune_cli gemm_bench
	scripts/demo.sh $(BUILD)

test: configure-python
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure

test-cpp: configure
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --label-exclude python

bench: configure
	cmake --build $(BUILD) -j $(JOBS) --target wavetune_cli gemm_bench decision_bench timer_bench \
	  wavetune_contest
	benchmarks/gpu.sh $(BUILD) $(KERNELS)
	python3 benchmarks/render.py

bench-selection: configure
	cmake --build $(BUILD) -j $(JOBS) --target wavetune_cli decision_bench simulated_bench
	scripts/setup.sh time
	scripts/python_tools.sh $(BUILD)/venv benchmarks/requirements.txt
	$(BUILD)/venv/bin/python benchmarks/selection.py $(BUILD)
	python3 benchmarks/render.py

bench-model bench-decode: configure-python
	cmake --build $(BUILD) -j $(JOBS) --target wavetune_python gemm_bench
	gpu=$$($(BUILD)/benchmarks/gemm_bench gpu) && PYTHONPATH=$(BUILD)/python \
	  "$$(scripts/test_python.sh $(BUILD))" benchmarks/$(@:bench-%=%)_bench.py benchmarks/results/$$gpu $(ARGS)
	python3 benchmarks/render.py

bench-triton: configure-python
	cmake --build $(BUILD) -j $(JOBS) --target wavetune_python
	PYTHONPATH=$(BUILD)/python "$$(scripts/test_python.sh $(BUILD))" benchmarks/triton_bench.py $(ARGS)
	python3 benchmarks/render.py

bench-live bench-live-tests: configure-python
	cmake --build $(BUILD) -j $(JOBS) --target wavetune_python
	python=$$(scripts/test_python.sh $(BUILD)) && \
	scripts/live_packages.sh "$$python" $(BUILD)/live-packages && \
	PYTHONPATH=$(abspath $(BUILD))/python:$(abspath $(BUILD))/live-packages "$$python" \
	  benchmarks/$(if $(filter %-tests,$@),live_tests.py $(BUILD)/live-packages,live_bench.py) $(ARGS)
	python3 benchmarks/render.py

bench-engine: configure-python
	cmake --build $(BUILD) -j $(JOBS) --target wavetune_python wavetune_cli
	PYTHONPATH=$(BUILD)/python "$$(scripts/test_python.sh $(BUILD))" benchmarks/engine_bench.py \
	  --command $(BUILD)/wavetune $(ARGS)
	python3 benchmarks/render.py

# PYTHON must have vLLM, or for the first SGLang.
bench-sglang bench-vllm bench-paged bench-moe bench-gemm_fp8: setup
	cmake -S . -B $(BUILD)/vllm -DWAVETUNE_PYTHON=ON -DPython_EXECUTABLE="$$(command -v $(PYTHON))" \
	  $(CMAKE_FLAGS) --log-level=WARNING
	cmake --build $(BUILD)/vllm -j $(JOBS) --target wavetune_python
	PYTHONPATH=$(abspath $(BUILD))/vllm/python$${PYTHONPATH:+:$$PYTHONPATH} \
	  $(PYTHON) benchmarks/$(@:bench-%=%)_bench.py $(ARGS)
	python3 benchmarks/render.py

sanitize: configure
	cmake --build $(BUILD) -j $(JOBS) --target gpu_tests gemm_bench
	scripts/sanitize.sh $(BUILD)

fuzz: setup
	scripts/fuzz.sh $(BUILD) $(SECONDS)

races: setup
	cmake -S . -B $(BUILD)/races -DWAVETUNE_TESTS=ON -DCMAKE_CXX_FLAGS='-O1 -g1 -fsanitize=thread' \
	  -DCMAKE_BUILD_TYPE=None --log-level=WARNING
	cmake --build $(BUILD)/races -j $(JOBS) --target host_tests
	setarch -R $(BUILD)/races/tests/host_tests --gtest_filter='Selector.Threads*:WaveFit.GivesTheSame*'

lint: configure-python
	scripts/lint.sh $(BUILD)

format:
	scripts/lint.sh $(BUILD) --fix

setup:
	@scripts/setup.sh

configure: setup
	cmake -S . -B $(BUILD) -DWAVETUNE_TESTS=ON $(CMAKE_FLAGS) --log-level=WARNING

configure-python: setup
	@scripts/setup.sh ccache python3-dev
	python=$$(scripts/test_python.sh $(BUILD)) && \
	cmake -S . -B $(BUILD) -DWAVETUNE_TESTS=ON -DWAVETUNE_PYTHON=ON -DPython_EXECUTABLE="$$python" \
	  -DCMAKE_CXX_COMPILER_LAUNCHER="$$(command -v ccache)" $(CMAKE_FLAGS) --log-level=WARNING

wheel: setup
	scripts/wheel.sh $(PYTHON) $(BUILD) $(ARGS)

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

clean:
	rm -rf $(BUILD)
