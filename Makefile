# Everything is installed under .env and built under build. Downloads and compiled objects are cached in ~/.cache.
PYTHON ?= python3
WHEEL_PYTHON ?= $(PYTHON)
PREFIX ?= /usr/local
ENV := $(realpath .)/.env
export PINTPOT_TOOLCHAIN := $(ENV)/build
export PATH := $(ENV)/python/bin:$(PINTPOT_TOOLCHAIN)/bin:$(PATH)
export CCACHE_BASEDIR := $(realpath .)

BOOTSTRAP := .env/bootstrap/nanobind/.ready
TOOLCHAIN := .env/build/.ready
REFERENCES := .env/python/.ready
CLANG := .env/clang/.ready
FUZZ_SECONDS ?= 60
PEERS := .env/python/.peers-ready
CXX_FILES = $(shell find include src cli server python examples tests bench -name '*.cpp' -o -name '*.cu' -o -name '*.h')

.PHONY: all install wheel run dev test test-full test-programs sanitize sanitize-threads fuzz lint format bench gpu-check clean

all: build/release/build.ninja
	cmake --build build/release

install: all
	cmake --install build/release --prefix $(PREFIX) --strip

# With the same nanobind as `all`, so that the module comes from the compiler's cache too.
wheel: $(TOOLCHAIN)
	nanobind_DIR=$(ENV)/bootstrap/nanobind/cmake .env/bootstrap/bin/uv build --wheel --python $(WHEEL_PYTHON)

run: all
	build/release/bin/pintpot run HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?" --max-new-tokens 96 --memory 48MiB --no-stdin

# The quick loop: unoptimized but for the kernels, which are for this CPU alone. TESTS goes to pytest.
dev: build/dev/build.ninja $(REFERENCES)
	cmake --build build/dev --target pintpot peak_memory $(TARGETS)
	$(if $(TESTS),PINTPOT_PRESET=dev pytest -q -m "not full" $(TESTS))

test-programs: all
	cmake --build build/release --target test_programs

test: test-programs $(REFERENCES)
	build/release/bin/unit_tests --gtest_brief=1
	pytest -q -m "not full"

test-full: test-programs $(REFERENCES)
	build/release/bin/unit_tests --gtest_brief=1
	pytest -q

sanitize: build/sanitize/build.ninja
	cmake --build build/sanitize --target unit_tests
	build/sanitize/bin/unit_tests --gtest_brief=1

# The tests that have the most threads, on a build whose every report of a race fails them.
THREADED_TESTS ?= in_the_batch or at_once or that_fork or full_queue or signal_ends or one_process_does \
  or changes_no_bit or (at_every_budget and (sft or nf4) and not int8)
sanitize-threads: build/sanitize-threads/build.ninja $(REFERENCES)
	cmake --build build/sanitize-threads --target pintpot peak_memory unit_tests
	build/sanitize-threads/bin/unit_tests --gtest_brief=1 --gtest_filter='ThreadPool.*:Engine.*:Trainer.*:*/Recurrent.*'
	PINTPOT_PRESET=sanitize-threads pytest -q -m "not full" tests/frontends/test_server.py tests/jobs/test_processes.py \
	  tests/models/test_experts.py tests/jobs/test_training.py tests/jobs/test_quantize.py -k "$(THREADED_TESTS)"

# Each target goes on from its corpus. An input that finds a fault is saved in build/fuzz.
fuzz: $(CLANG) build/fuzz/build.ninja
	cmake --build build/fuzz --target fuzz
	build/fuzz/bin/fuzz build/fuzz/corpus
	split -l 1 tests/files/jinja_snippets.txt build/fuzz/corpus/jinja/snippet-
	for target in $(or $(FUZZ_TARGETS),$$(ls build/fuzz/corpus)); do \
	  FUZZ_TARGET=$$target build/fuzz/bin/fuzz build/fuzz/corpus/$$target -max_total_time=$(FUZZ_SECONDS) \
	    -timeout=60 -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix=build/fuzz/$$target- || exit; \
	done

build/dev/build.ninja build/fuzz/build.ninja: $(CLANG)

lint: build/release/build.ninja $(REFERENCES)
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff check .
	ruff format --check .
	mypy
	python tools/check_layers.py
	sed -n 's/^  "file": "\(.*\)",$$/\1/p' build/release/compile_commands.json | xargs -d '\n' -P $$(nproc) -n 1 tools/clang-tidy

format: $(REFERENCES)
	clang-format -i $(CXX_FILES)
	ruff format -q .

bench: all $(PEERS)
	cmake --build build/release --target peak_memory machine_limits
	python -m bench $(ARGS)

gpu-check: all
	cmake --build build/release --target gpu_tests peak_memory
	tools/pack_gpu_check.sh

clean:
	rm -rf build

build/release/build.ninja build/dev/build.ninja: build/%/build.ninja: CMakePresets.json environment-cuda.yml $(TOOLCHAIN)
	nvcc=$$(PYTHONPATH=.env/bootstrap $(PYTHON) tools/find_cuda.py) && PINTPOT_NVCC=$$nvcc cmake --preset $* --log-level=WARNING
	touch $@

build/%/build.ninja: CMakePresets.json $(TOOLCHAIN)
	cmake --preset $* --log-level=WARNING
	touch $@

$(BOOTSTRAP):
	tools/pip $(PYTHON) install --quiet --upgrade --target .env/bootstrap nanobind py-rattler pyyaml uv
	touch $@

$(TOOLCHAIN): environment.yml $(BOOTSTRAP)
	PYTHONPATH=.env/bootstrap $(PYTHON) tools/create_environment.py environment.yml .env/build
	touch $@

# The tests ask for Ollama and llama.cpp themselves. Those two bring different builds of ggml, so they are kept apart.
$(CLANG) .env/ollama/.ready .env/llama-cpp/.ready: .env/%/.ready: environment-%.yml $(BOOTSTRAP)
	PYTHONPATH=.env/bootstrap $(PYTHON) tools/create_environment.py $< $(@D)
	touch $@

$(REFERENCES): requirements-dev.txt $(BOOTSTRAP)
	.env/bootstrap/bin/uv venv --quiet --allow-existing --python $(PYTHON) .env/python
	.env/bootstrap/bin/uv pip install --quiet --python .env/python -r requirements-dev.txt
	touch $@

$(PEERS): requirements-bench.txt $(REFERENCES)
	.env/bootstrap/bin/uv pip install --quiet --python .env/python -r requirements-bench.txt
	touch $@
