# `make bench-masks MODEL=FILE` times grammars with that file's vocabulary, which is DeepSeek-V4.1's.
.PHONY: bench-masks
bench-masks: export BENCH_MODEL := $(value MODEL)
bench-masks: $(BUILD)/bench-masks
	$< "$$BENCH_MODEL"

$(BUILD)/bench-masks: $(call objects,tests/bench/masks.c) $(ENGINE) $(CORE)
	$(LINK) -o $@ $(INPUTS) $(SERVER_LIBS)
