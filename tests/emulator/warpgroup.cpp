// wgmma with A in registers. A warp's 16 rows depend on no other warp, so each does its own.
#include <string.h>

#include <algorithm>

#include "emulator/machine.h"
#include "emulator/matrix.h"

namespace emulator
{
namespace
{

constexpr uint32_t GROUP_WARPS = 4;
constexpr uint32_t MAX_COLS = 256;
constexpr uint32_t CORE_VALUES = 64; // a core matrix is 8 x 8, and contiguous

warpgroup_share &count_instruction()
{
    warp &team = *this_thread().team;
    if ((team.index / GROUP_WARPS + 1) * GROUP_WARPS * WARP_LANES > running->block_size.x)
        fault("its warp is not part of a whole warpgroup");
    team.warpgroup.instructions++;
    note_progress();
    return team.warpgroup;
}

// A descriptor has, in units of 16 bytes, the start in bits 0 to 13, the stride along k ("leading") in 16 to 29, and
// the stride along n in 32 to 45. The result is [n / 8][k / 8][8][8].
void read_operand(uint64_t descriptor, uint32_t cols, uint16_t *matrices)
{
    if (descriptor & ~0x3fff'3fff'3fffULL)
        fault("the wgmma descriptor %#llx has a swizzle or a base offset, which are not emulated, or stray bits",
              static_cast<unsigned long long>(descriptor));
    const auto field = [&](uint32_t bit) { return static_cast<ptrdiff_t>(descriptor >> bit & 0x3fff) * 16; };
    for (uint32_t n = 0; n < cols / 8; n++)
        for (uint32_t k = 0; k < 2; k++) {
            const uint8_t *core = running->shared + (field(0) - RESERVED_SHARED_BYTES + k * field(16) + n * field(32));
            check_shared(core, CORE_VALUES * sizeof(uint16_t), 16, "a wgmma operand");
            memcpy(matrices + (2 * n + k) * CORE_VALUES, core, CORE_VALUES * sizeof(uint16_t));
        }
}

float &sum_of(hidden_sums &sums, uint32_t lane, uint32_t index)
{
    return sums.values[(lane / 4 + index / 2 % 2 * 8) * 2 * sums.count + index / 4 * 8 + lane % 4 * 2 + index % 2];
}

hidden_sums &hide_sums(warpgroup_share &share, void *const *operands)
{
    const auto &first = *static_cast<const wgmma_operands *>(operands[0]);
    for (hidden_sums &sums : share.sums) {
        if (sums.registers[0] == first.sum && sums.count == first.count)
            return sums;
        if (sums.registers[0] < first.sum + first.count && first.sum < sums.registers[0] + sums.count)
            fault("a wgmma uses some of the sums of one of another shape, which is still in flight");
    }
    hidden_sums &sums = share.sums.emplace_back();
    sums.count = first.count;
    sums.values.resize(WARP_LANES * sums.count);
    for (uint32_t lane = 0; lane < WARP_LANES; lane++) {
        sums.registers[lane] = static_cast<const wgmma_operands *>(operands[lane])->sum;
        for (uint32_t index = 0; index < sums.count; index++)
            sum_of(sums, lane, index) = sums.registers[lane][index];
        memset(sums.registers[lane], POISON, sums.count * sizeof(float));
    }
    return sums;
}

void reveal_sums(hidden_sums &sums)
{
    for (uint32_t lane = 0; lane < WARP_LANES; lane++) {
        if (!is_poison(sums.registers[lane], sums.count * sizeof(float)))
            fault("lane %u wrote to its sums while a wgmma to them was in flight", lane);
        for (uint32_t index = 0; index < sums.count; index++)
            sums.registers[lane][index] = sum_of(sums, lane, index);
    }
}

void add_product(hidden_sums &sums, const left_operand &a, const uint16_t *matrices, bool n_major)
{
    for (uint32_t n = 0; n < sums.count / 4; n++, matrices += 2 * CORE_VALUES) {
        right_operand b;
        for (uint32_t k = 0; k < 16; k++)
            for (uint32_t col = 0; col < 8; col++)
                b[k][col] = bf16_at(matrices[k / 8 * CORE_VALUES + (n_major ? k % 8 * 8 + col : col * 8 + k % 8)], 0);
        add_16x8(a, b, &sums.values[n * 8], 2 * sums.count);
    }
}

void perform_start(void *const *operands, uint32_t)
{
    warpgroup_share &share = count_instruction();
    if (!share.has_fenced)
        fault("its first wgmma has no fence before it");
    const auto &first = *static_cast<const wgmma_operands *>(operands[0]);
    left_operand a;
    for (uint32_t lane = 0; lane < WARP_LANES; lane++) {
        const auto &mine = *static_cast<const wgmma_operands *>(operands[lane]);
        if (mine.descriptor != first.descriptor || mine.count != first.count || mine.adds != first.adds)
            fault("lanes 0 and %u give a wgmma different operands", lane);
        place_left_fragment(a, lane, mine.a);
    }
    const uint32_t cols = 2 * first.count;
    share.operands.push_back({first.descriptor, cols, share.open_group, std::vector<uint16_t>(16 * cols)});
    uint16_t *matrices = share.operands.back().matrices.data();
    read_operand(first.descriptor, cols, matrices);

    hidden_sums &sums = hide_sums(share, operands);
    sums.group = share.open_group;
    if (!first.adds)
        std::fill(sums.values.begin(), sums.values.end(), 0.0f);
    add_product(sums, a, matrices, first.n_major);
}

template <class T, class Finish>
void finish_before(std::vector<T> &items, uint64_t group, Finish finish)
{
    const auto is_over = [&](const T &item) { return item.group < group; };
    for (T &item : items)
        if (is_over(item))
            finish(item);
    items.erase(std::remove_if(items.begin(), items.end(), is_over), items.end());
}

void check_unchanged(const held_operand &operand)
{
    uint16_t matrices[16 * MAX_COLS];
    read_operand(operand.descriptor, operand.cols, matrices);
    if (memcmp(matrices, operand.matrices.data(), operand.matrices.size() * sizeof(uint16_t)) != 0)
        fault("a wgmma's operand in shared memory changed while it was in flight");
}

void perform_wait(void *const *operands, uint32_t)
{
    warpgroup_share &share = count_instruction();
    const uint64_t pending = std::min<uint64_t>(*static_cast<const uint32_t *>(operands[0]), share.open_group);
    finish_before(share.operands, share.open_group - pending, check_unchanged);
    finish_before(share.sums, share.open_group - pending, reveal_sums);
}

constexpr collective START{"wgmma", perform_start};
constexpr collective WAIT{"wgmma.wait_group", perform_wait};
constexpr collective FENCE{"wgmma.fence", [](void *const *, uint32_t) { count_instruction().has_fenced = true; }};
constexpr collective COMMIT{"wgmma.commit_group", [](void *const *, uint32_t) { count_instruction().open_group++; }};
constexpr collective SET_REGISTERS{"setmaxnreg", [](void *const *, uint32_t) { count_instruction(); }};

} // namespace

void wgmma_start(wgmma_operands operands)
{
    gather(START, WHOLE_WARP, &operands);
}

void wgmma_fence()
{
    gather(FENCE, WHOLE_WARP, nullptr);
}

void wgmma_commit()
{
    gather(COMMIT, WHOLE_WARP, nullptr);
}

void wgmma_wait(uint32_t pending_groups)
{
    gather(WAIT, WHOLE_WARP, &pending_groups);
}

void setmaxnreg()
{
    gather(SET_REGISTERS, WHOLE_WARP, nullptr);
}

const char *warpgroup_problem(const block &home)
{
    for (const auto &team : home.warps) {
        if (!team->warpgroup.operands.empty())
            return "exited with a wgmma in flight";
        if (team->warpgroup.instructions != home.warps[team->index / GROUP_WARPS * GROUP_WARPS]->warpgroup.instructions)
            return "has a warpgroup instruction that only some of the four warps reached";
    }
    return nullptr;
}

} // namespace emulator
