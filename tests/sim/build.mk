# The simulator: g++ compiles the back end's .cu files against the headers in tests/sim/include.
SIM = $(BUILD)/sim
SIM_FLAGS = -std=c++17 -Itests/sim/include $(COMMON) -fno-strict-aliasing -fno-exceptions -Wno-unknown-pragmas
# A card faults on any misaligned access, so the simulator always checks for them.
SIM_ALIGNMENT = $(if $(findstring undefined,$(EXTRA)),,-fsanitize=alignment -fsanitize-undefined-trap-on-error)
# It runs where it was built, and needs the host's fused multiply-add to be quick. Line tables are enough for its reports.
SIM_CXXFLAGS = $(SIM_FLAGS) $(filter-out -Wshadow,$(WARNINGS)) -Wno-missing-field-initializers $(CFLAGS:-g=-g1) $(EXTRA) \
	$(if $(filter x86_64,$(shell uname -m)),-march=native)

$(SIM)/obj/%.o: %.cu
	@mkdir -p $(@D)
	$(CXX) $(SIM_CXXFLAGS) $(SIM_ALIGNMENT) -MMD -MP -x c++ -c $< -o $@
$(SIM)/obj/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(SIM_CXXFLAGS) -MMD -MP -c $< -o $@

SIM_OBJECTS = $(patsubst %.cpp,$(SIM)/obj/%.o,$(wildcard tests/sim/*.cpp))
SIM_GPU = $(SIM)/libgpu.a
$(SIM_GPU): $(CUDA_SRC:%.cu=$(SIM)/obj/%.o) $(SIM_OBJECTS)
	@rm -f $@
	$(AR) rcs $@ $^

.PHONY: sim test-sim test-gpu gpu-programs
sim: $(SIM)/dsd
$(SIM)/dsd: $(call objects,daemon/main.c) $(DAEMON) $(SHARED) $(ENGINE) $(SIM_GPU) $(CORE)
	$(LINK) -o $@ $(INPUTS) $(SERVER_LIBS) -lstdc++
$(SIM)/dsd-bench: $(call objects,$(BENCH_SRC)) $(SIM_GPU) $(CORE)
	$(LINK) -o $@ $(INPUTS) -lm -lstdc++

# ---- Tests. Those in tests/kernel run both on a card and in the simulator. The one that holds each PTX wrapper to its
# twin comes first: if that fails on a card, nothing else there means much.
KERNEL_HELPERS = $(call helpers,tests/kernel)
tests_in = $(basename $(wildcard $1/test_*.cu) $(wildcard $1/test_*.c))
DEVICE_TESTS := tests/kernel/test_ptx $(filter-out %/test_ptx,$(call tests_in,tests/kernel))

$(SIM)/tests/%: $(BUILD)/obj/tests/%.o $(KERNEL_HELPERS) $(SIM_GPU) $(CORE)
	@mkdir -p $(@D)
	$(LINK) -o $@ $(INPUTS) -lm -lstdc++
$(addprefix $(SIM)/,$(basename $(wildcard tests/*/test_*.cu))): $(SIM)/%: $(SIM)/obj/%.o $(KERNEL_HELPERS) $(SIM_GPU) $(CORE)
	@mkdir -p $(@D)
	$(LINK) -o $@ $(INPUTS) -lm -lstdc++

$(SIM)/tests/sim/test_budgets: $(call objects,tests/bench/dsd-bench/synthetic.c)

# This one needs the whole engine.
$(SIM)/tests/unit/test_verification: $(BUILD)/obj/tests/unit/test_verification.o $(ENGINE) $(SIM_GPU) $(CORE)
	@mkdir -p $(@D)
	$(LINK) -o $@ $(INPUTS) $(SERVER_LIBS) $(call libs,cmocka) -lstdc++

test-sim: $(addprefix $(SIM)/,$(call tests_in,tests/sim) $(filter-out %/test_far,$(DEVICE_TESTS)) tests/unit/test_verification)
	$(call run_each,$^,cuda)

gpu-programs: $(addprefix $(BUILD)/,$(DEVICE_TESTS) dsd-bench)

ifeq ($(NVCC),)
test-gpu:
	@echo "test-gpu: skipped, as there is no nvcc to build for a card"
else
test-gpu: $(addprefix $(BUILD)/,$(DEVICE_TESTS))
	$(call run_each,$^,cuda)
endif
