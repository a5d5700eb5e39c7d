# `make fuzz` runs each libFuzzer target for FUZZ_SECONDS, and `make fuzz-NAME` one. Corpora and findings stay in $(FUZZ).
FUZZ = $(BUILD)/fuzz
FUZZ_SECONDS ?= 600
# With 0, each run draws its own seed.
FUZZ_SEED ?= 0
FUZZ_CC ?= clang
FUZZ_NAMES := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_FLAGS = -O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all

# What reads input is instrumented. The back ends, which are slow to compile that way, are the ordinary ones.
FUZZED_SRC := $(call sources,base libproto conf engine/gguf engine/text engine/cache engine/model) \
	$(addprefix daemon/,bounds.c input.c params.c request.c roster.c token.c words.c) client/json.c client/libdsd/convert.c \
	$(wildcard $(addprefix client/gateway/,api_*.c cutter.c dialogue.c node.c openai.c order.c output.c responses.c)) \
	tests/fuzz/fuzz.c tests/unit/text_rig.c

$(FUZZ)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(FUZZ_CC) -std=c11 $(COMMON) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c $< -o $@
$(FUZZ)/libfuzzed.a: $(FUZZED_SRC:%.c=$(FUZZ)/obj/%.o)
	@rm -f $@
	$(AR) rcs $@ $^
$(FUZZ)/bin/%: $(FUZZ)/obj/tests/fuzz/fuzz_%.o $(FUZZ)/libfuzzed.a $(GPU) $(CORE)
	@mkdir -p $(@D)
	$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -Wl,--as-needed -o $@ $(INPUTS) $(SERVER_LIBS) $(call libs,cmocka) $(GPU_LIBS)
$(FUZZ)/seeds: tests/fuzz/seeds.py
	rm -rf $@ && $(PYTHON) $< $@

.PHONY: fuzz $(FUZZ_NAMES:%=fuzz-%)
fuzz: $(FUZZ_NAMES:%=fuzz-%)
$(FUZZ_NAMES:%=fuzz-%): fuzz-%: $(FUZZ)/bin/% $(FUZZ)/seeds
	@mkdir -p $(FUZZ)/corpus/$*
	@$< -max_total_time=$(FUZZ_SECONDS) -seed=$(FUZZ_SEED) -timeout=60 -dict=$(FUZZ)/seeds/$*.dict \
		-artifact_prefix=$(FUZZ)/$*- $(FUZZ)/corpus/$* $(FUZZ)/seeds/$* >$(FUZZ)/$*.log 2>&1 \
		|| { tail -n 80 $(FUZZ)/$*.log; exit 1; }
	@echo "$@: $$(tail -n 1 $(FUZZ)/$*.log)"
