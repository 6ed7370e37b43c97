// A warp's share of the wgmma products that have been started and not yet awaited.
#ifndef FURL_TESTS_EMULATOR_WARPGROUP_H
#define FURL_TESTS_EMULATOR_WARPGROUP_H

#include <vector>

#include "emulator/instructions.h"

namespace emulator
{

// The kernel's own registers hold poison meanwhile.
struct hidden_sums {
    float *registers[WARP_LANES];
    uint32_t count;
    uint64_t group;            // the last that adds to them
    std::vector<float> values; // [16][2 * count]
};

// Shared memory that must stay as it is.
struct held_operand {
    uint64_t descriptor;
    uint32_t cols;
    uint64_t group;
    std::vector<uint16_t> matrices;
};

struct warpgroup_share {
    bool has_fenced;
    uint64_t instructions; // which all four warps must agree on
    uint64_t open_group;
    std::vector<hidden_sums> sums;
    std::vector<held_operand> operands;
};

} // namespace emulator

#endif
