# The linters and sanitizers that CI runs beside `make test`.
.PHONY: lint lint-format lint-scripts lint-layers format sanitize sanitize-address sanitize-thread

C_FILES := $(foreach kind,c h cu cuh cpp,$(call sources,base client conf daemon engine libproto packaging tests,$(kind)))
LINT_BIN = $(BUILD)/lint/venv/bin
PYTHON_LINTERS = ruff==0.17.8 mypy==2.5.0
TYPED_PYTHON = $(filter-out tests/e2e/%,$(call sources,client packaging tests,py))

$(LINT_BIN)/ruff:
	$(PYTHON) -m venv $(BUILD)/lint/venv
	$(LINT_BIN)/pip install -q $(PYTHON_LINTERS)

format: $(LINT_BIN)/ruff
	clang-format -i $(C_FILES)
	$(LINT_BIN)/ruff format -q .

lint: lint-format lint-scripts lint-layers $(patsubst %,$(BUILD)/lint/%.tidy,$(filter %.c %.cu %.cpp,$(C_FILES)))
lint-format:
	@clang-format --dry-run -Werror $(C_FILES)
lint-scripts: $(LINT_BIN)/ruff
	$(LINT_BIN)/ruff check -q .
	$(LINT_BIN)/ruff format -q --check .
	$(LINT_BIN)/mypy $(TYPED_PYTHON)
	shellcheck .ci/run $(wildcard packaging/debian/p*) $(call sources,packaging tests,sh)
lint-layers:
	sh tests/layers.sh

# The analyzer follows fewer paths through a function than by default, or the unrolled kernels would take minutes.
TIDY = clang-tidy --quiet $(addprefix --extra-arg=,-Xclang -analyzer-config -Xclang max-nodes=10000)
run_tidy = @mkdir -p $(@D) && $(TIDY) $1 >$@.log 2>&1 && mv $@.log $@ || { cat $@.log; exit 1; }
$(BUILD)/lint/%.c.tidy: %.c .clang-tidy
	$(call run_tidy,$< -- -std=c11 $(COMMON) $(call isa_flags,$<))
# CUDA sources are read as the simulator compiles them.
$(BUILD)/lint/%.tidy: % .clang-tidy
	$(call run_tidy,--extra-arg-before=-xc++ $< -- $(SIM_FLAGS))

# Instrumented, the CPU's kernels are a hundred times slower. Their own tests check them that way, and the daemon, which
# has other things to show, links the ordinary ones.
sanitized = $(MAKE) BUILD=$(BUILD)/$1 CFLAGS='-O1 -g1' EXTRA='$2' LINK_FIRST='$(CPU_KERNELS)'

sanitize: sanitize-address sanitize-thread
sanitize-address: $(CPU_KERNELS)
	+$(call sanitized,asan,-fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all) \
		PYTEST_FLAGS="--seeds=1 -m 'not sim'" test-sim test-kernel test-unit test-e2e

# Where threads meet: the CPU's pool, and the daemon with its engine. The simulator's fibers would confuse it.
THREADED_TESTS = $(addprefix tests/e2e/test_,same_bits.py placement.py scheduling.py checkpoint_files.py lifecycle.py \
	access.py reload.py)
sanitize-thread: $(CPU_KERNELS)
	+$(call sanitized,tsan,-fsanitize=thread) $(BUILD)/tsan/dsd $(BUILD)/tsan/dsctl $(BUILD)/tsan/tests/kernel/test_host
	$(BUILD)/tsan/tests/kernel/test_host cpu
	$(PYTEST) $(THREADED_TESTS) --build=$(BUILD)/tsan --seeds=1 -m 'not sim'
