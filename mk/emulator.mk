# The CUDA back end on an emulated card, which needs neither a GPU nor nvcc. See tests/emulator/README.md.
EMULATED := $(BUILD)/emulated
OBJCOPY ?= objcopy

# Reports follow frame pointers. Switching stacks by hand cannot keep a shadow stack in step.
EMULATOR_FLAGS := -std=c++17 -Itests/emulator/include -Iinclude -Isrc -Itests -fPIE -pthread -ffp-contract=off \
	-fno-strict-aliasing -fno-omit-frame-pointer -fno-optimize-sibling-calls -fcf-protection=none -Wall -Wextra $(WERROR)
# A card faults on a misaligned access, and the host would not.
EMULATED_CHECKS := -fsanitize=alignment,bounds,shift-exponent -fno-sanitize-recover=all
EMULATED_KERNEL_FLAGS := -x c++ -include cuda_builtins.h $(EMULATED_CHECKS) -fno-exceptions -Wno-unknown-pragmas \
	-Wno-error

EMULATOR_OBJECTS := $(patsubst %.cpp,$(EMULATED)/%.o,$(wildcard tests/emulator/*.cpp))
EMULATED_HOST_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out %/gpu.c %/gpu_memory.c %/blas.c,$(CUDA_HOST_SOURCES)))
emulated_kernels = $(foreach card,hopper older,$(patsubst %.cu,$(EMULATED)/%.$(card).o,$1))
EMULATED_BACKEND := $(EMULATOR_OBJECTS) $(EMULATED_HOST_OBJECTS) $(call emulated_kernels,$(CUDA_KERNEL_SOURCES)) \
	$(EMULATED)/library.a
link_emulated = $(CXX) $(CFLAGS) $(LDFLAGS) $(EMULATED_CHECKS) -pie $(filter %.o,$^) $(filter %.a,$^) -Wl,--as-needed \
	-lcmocka $(filter-out $(CUDA_LIBS),$(LDLIBS)) -o $@

$(EMULATED)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(EMULATOR_FLAGS) -Wshadow $(CFLAGS) -MMD -MP -c $< -o $@

$(EMULATED)/%.hopper.o: %.cu
	@mkdir -p $(@D)
	$(CXX) $(EMULATOR_FLAGS) $(CFLAGS) $(EMULATED_KERNEL_FLAGS) -DHAS_HOPPER=1 -MMD -MP -c $< -o $@

# This build's names would clash with Hopper's, so it keeps them to itself. Its kernels register before main.
$(EMULATED)/%.older.o: %.cu
	@mkdir -p $(@D)
	$(CXX) $(EMULATOR_FLAGS) $(CFLAGS) $(EMULATED_KERNEL_FLAGS) -DHAS_HOPPER=0 -MMD -MP -MT $@ -MF $(@:.o=.d) -c $< -o $@.whole
	$(LD) -r --force-group-allocation $@.whole -o $@.joined
	$(OBJCOPY) --keep-global-symbol=none $@.joined $@
	@rm $@.whole $@.joined

$(EMULATED)/library.a: $(LIBRARY_OBJECTS)

$(EMULATED)/bitfurl: $(CLI_OBJECTS) $(EMULATED_BACKEND)
	$(link_emulated)

$(EMULATED)/test_conformance: $(BUILD)/tests/backend/test_conformance.o $(filter-out %/targets.o,$(CONFORMANCE_OBJECTS)) \
		$(BUILD)/tests/emulator/targets.o $(BUILD)/tests/support.a $(EMULATED_BACKEND)
	$(link_emulated)

$(EMULATED)/test_instructions: $(call emulated_kernels,tests/emulator/test_instructions.cu)
$(EMULATED)/test_faults: $(EMULATED)/tests/emulator/test_faults.hopper.o
$(EMULATED)/test_instructions $(EMULATED)/test_faults: $(EMULATOR_OBJECTS) $(BUILD)/tests/support.a $(BUILD)/src/base/error.o
	$(link_emulated)

.PHONY: test-emulated
test-emulated: $(EMULATED)/test_conformance $(EMULATED)/test_instructions
	$(EMULATED)/test_instructions
	$(EMULATED)/test_conformance '*' 'small/*'
