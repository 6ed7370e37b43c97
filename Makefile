BUILD ?= build
PACKAGES := jansson libpcre2-8 libutf8proc libxxhash libcurl libedit

CFLAGS ?= -O2 -g
# Contraction would let the compiler round the packed and the BF16 paths differently.
FURL_CFLAGS := -std=c11 -D_GNU_SOURCE -Iinclude -Isrc -fPIC -fvisibility=hidden -ffp-contract=off -pthread \
	-Wall -Wextra -Werror -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
LDLIBS = -Wl,--as-needed $(shell pkg-config --libs $(PACKAGES)) $(CUDA_LIBS) -lm -ldl -pthread

LIBRARY_SOURCES := $(shell find src -name '*.c' -not -path 'src/cli/*' -not -path 'src/backend/cuda/*')
LIBRARY_OBJECTS := $(LIBRARY_SOURCES:%.c=$(BUILD)/%.o)
CLI_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard src/cli/*.c))
SUPPORT_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/support/*.c))
CONFORMANCE_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/backend/conformance/*.c))
TEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(shell find tests -name 'test_*.c'))

.PHONY: all clean
.SECONDARY:
all: $(BUILD)/bitfurl

include mk/cuda.mk

$(BUILD)/%_avx2.o: ISA_FLAGS := -mavx2 -mfma -mbmi -mbmi2 -mpopcnt
$(BUILD)/%_avx512.o: ISA_FLAGS := -mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma -mbmi -mbmi2 -mpopcnt
$(BUILD)/tests/%.o: FURL_CFLAGS += -Itests

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(FURL_CFLAGS) $(CFLAGS) $(ISA_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/libbitfurl.a: $(LIBRARY_OBJECTS) $(CUDA_OBJECTS)
	@rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/tests/support.a: $(SUPPORT_OBJECTS)
	@mkdir -p $(@D) && rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/bitfurl: $(CLI_OBJECTS) $(BUILD)/libbitfurl.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

$(TEST_PROGRAMS): %: %.o $(BUILD)/tests/support.a $(BUILD)/libbitfurl.a
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(filter %.a,$^) -lcmocka $(LDLIBS) -o $@

$(BUILD)/tests/backend/test_conformance: $(CONFORMANCE_OBJECTS)

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
