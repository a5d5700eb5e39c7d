# One non-recursive build into $(BUILD). Variants (sanitizers) are the same rules with another BUILD and EXTRA flags.
BUILD ?= build
CFLAGS ?= -O2 -g
EXTRA ?=
# Objects that take the place of the archives' own in dsd and dsd-bench.
LINK_FIRST ?=
PYTHON ?= /usr/bin/python3
PYTEST = $(PYTHON) -m pytest -q -n $$(($$(nproc) + 1)) --maxprocesses 8

WARNINGS = -Wall -Wextra -Wshadow -Wvla -Wformat=2 $(if $(WERROR),-Werror)
# Contraction would let the compiler choose, call by call, which sums are fused, and bits would follow the batch.
COMMON = -I. -D_GNU_SOURCE -pthread -ffp-contract=off -fno-math-errno
ALL_CFLAGS = -std=c11 $(COMMON) $(WARNINGS) $(CFLAGS) $(EXTRA)
LINK = $(CC) $(CFLAGS) $(EXTRA) $(LDFLAGS) -pthread -Wl,--as-needed
# The core calls the GPU back end, which calls the core.
INPUTS = -Wl,--start-group $^ -Wl,--end-group

# A source file for one instruction set says so in its name, and is called only after CPUID allows it.
AVX2 = -mavx2 -mfma -mf16c -mbmi -mbmi2
AVX512 = $(AVX2) -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mavx512vbmi -mgfni
isa_flags = $(if $(findstring avx512,$1),$(AVX512),$(if $(findstring avx2,$1),$(AVX2)))

sources = $(sort $(shell find $(wildcard $1) /dev/null -name '*.$(or $2,c)'))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$1)
libs = $(shell pkg-config --libs $1)
MSGPACK = $(shell pkg-config --exists msgpack-c && echo msgpack-c || echo msgpack)

# The core needs only libc, so that kernel tests, model tests and dsd-bench build on a bare CUDA image.
CORE_SRC := $(call sources,base engine/gguf engine/model engine/plan engine/backend/twin engine/backend/cpu) \
	$(wildcard engine/backend/*.c)
ENGINE_SRC := $(call sources,engine/text engine/cache engine/sched)
SHARED_SRC := $(call sources,libproto conf)
DAEMON_SRC := $(call sources,daemon)
GATEWAY_SRC := $(call sources,client/gateway)
CLIENT_SRC := $(filter-out client/libdsd/rescue.c $(GATEWAY_SRC),$(call sources,client))
SYNTH_SRC := $(call sources,tests/synth)
BENCH_SRC := $(call sources,tests/bench/dsd-bench) $(SYNTH_SRC)
SERVER_LIBS = $(call libs,$(MSGPACK) inih libsodium json-c libpcre2-8 libutf8proc libxxhash) -lev -lm
CLIENT_LIBS = $(SERVER_LIBS) $(call libs,libcurl libcrypto libedit libmicrohttpd)

CORE = $(BUILD)/libcore.a
ENGINE = $(BUILD)/libengine.a
SHARED = $(BUILD)/libshared.a
DAEMON = $(BUILD)/libdaemon.a
CLIENT = $(BUILD)/libclient.a
GATEWAY = $(BUILD)/libgateway.a

.PHONY: all test test-unit test-kernel test-e2e clean
.DELETE_ON_ERROR:
.SECONDARY:
all: $(BUILD)/dsd $(BUILD)/dsctl $(BUILD)/dsd-gateway $(BUILD)/dsd-bench

# GPU and GPU_LIBS: the CUDA back end, or its stand-in where there is no nvcc.
include engine/backend/cuda/build.mk

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(call isa_flags,$<) -MMD -MP -c $< -o $@

# The CPU's vector ops are one source for every level: portable by the rule above, and the others by these.
VECTOR_OBJ := $(foreach level,avx2 avx512,$(patsubst %.c,$(BUILD)/obj/%.$(level).o,$(call sources,engine/backend/cpu/vector)))
$(BUILD)/obj/%.avx2.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(AVX2) -DLEVEL=avx2 -MMD -MP -c $< -o $@
$(BUILD)/obj/%.avx512.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(AVX512) -DLEVEL=avx512 -MMD -MP -c $< -o $@

# Line tables are enough for the unrolled kernels, whose variables would take half as long again to compile.
CPU_KERNELS := $(call objects,$(call sources,engine/backend/cpu/products engine/backend/cpu/vector)) $(VECTOR_OBJ)
$(CPU_KERNELS): ALL_CFLAGS := $(ALL_CFLAGS:-g=-g1)

$(CORE): $(call objects,$(CORE_SRC)) $(VECTOR_OBJ)
$(ENGINE): $(call objects,$(ENGINE_SRC))
$(SHARED): $(call objects,$(SHARED_SRC))
$(DAEMON): $(call objects,$(filter-out %/main.c,$(DAEMON_SRC)))
$(CLIENT): $(call objects,$(filter-out %/main.c,$(CLIENT_SRC)))
$(GATEWAY): $(call objects,$(filter-out %/main.c,$(GATEWAY_SRC)))
$(CORE) $(ENGINE) $(SHARED) $(DAEMON) $(CLIENT) $(GATEWAY):
	@mkdir -p $(@D) && rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/dsd: $(call objects,daemon/main.c) $(LINK_FIRST) $(DAEMON) $(SHARED) $(ENGINE) $(GPU) $(CORE)
	$(LINK) -o $@ $(INPUTS) $(SERVER_LIBS) $(GPU_LIBS)
$(BUILD)/dsctl: $(call objects,client/dsctl/main.c) $(CLIENT) $(SHARED) $(ENGINE) $(CORE)
	$(LINK) -o $@ $(INPUTS) $(CLIENT_LIBS)
$(BUILD)/dsd-gateway: $(call objects,client/gateway/main.c) $(GATEWAY) $(CLIENT) $(SHARED) $(ENGINE) $(CORE)
	$(LINK) -o $@ $(INPUTS) $(CLIENT_LIBS)
$(BUILD)/dsd-bench: $(call objects,$(BENCH_SRC)) $(LINK_FIRST) $(GPU) $(CORE)
	$(LINK) -o $@ $(INPUTS) -lm $(GPU_LIBS)

include client/libdsd/build.mk
all: libdsd

# ---- Tests. A file named test_*.c is a program; the other sources beside it are its helpers.
programs = $(patsubst %.c,$(BUILD)/%,$(wildcard $1/test_*.c))
helpers = $(call objects,$(filter-out $1/test_%,$(wildcard $1/*.c)) $(SYNTH_SRC))
run_each = @set -e; for test in $1; do echo "== $$test $2"; $$test $2; done
UNIT_TESTS := $(call programs,tests/unit)
KERNEL_TESTS := $(call programs,tests/kernel)

$(BUILD)/libunit.a: $(call helpers,tests/unit)
	@mkdir -p $(@D) && rm -f $@
	$(AR) rcs $@ $^
$(BUILD)/tests/unit/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/libunit.a $(CLIENT) $(DAEMON) $(SHARED) $(ENGINE) $(GPU) $(CORE)
	@mkdir -p $(@D)
	$(LINK) -o $@ $(INPUTS) $(CLIENT_LIBS) $(call libs,cmocka) $(GPU_LIBS)
$(BUILD)/tests/unit/test_gateway: $(GATEWAY)
$(BUILD)/tests/unit/test_planner: LINK += -Wl,--wrap=file_read
$(BUILD)/tests/kernel/%: $(BUILD)/obj/tests/kernel/%.o $(call helpers,tests/kernel) $(GPU) $(CORE)
	@mkdir -p $(@D)
	$(LINK) -o $@ $(INPUTS) -lm $(GPU_LIBS)

# sim, test-sim and test-gpu
include tests/sim/build.mk
# deps and run
include packaging/run.mk

test: deps
	@$(MAKE) $(PARALLEL_FLAGS) --output-sync test-unit test-kernel test-sim test-e2e
test-unit: $(UNIT_TESTS)
	$(call run_each,$^)
test-kernel: $(KERNEL_TESTS)
	$(call run_each,$^,cpu)
test-e2e: all sim
	$(PYTEST) tests/e2e --build=$(BUILD) $(PYTEST_FLAGS)

# bench
include tests/bench/build.mk
include tests/bench/masks.mk
# lint, format and sanitize
include tests/checks.mk
# test-long
include tests/long.mk
# test-editors
include tests/e2e/editors/build.mk
# test-clients
include tests/e2e/clients/build.mk
# fuzz
include tests/fuzz/build.mk
# soak
include tests/soak/build.mk

clean:
	rm -rf $(BUILD)

-include $(call sources,$(BUILD),d)
