// A block's life: finding it a multiprocessor, starting its threads, and the checks when they have all exited.
#include <string.h>

#include <algorithm>

#include "emulator/machine.h"

namespace emulator
{
namespace
{

// A card takes more, but each resident thread costs the host's caches a stack.
constexpr uint32_t MAX_RESIDENT_BLOCKS = 4;
constexpr size_t SHARED_ALIGNMENT = 1024;

// Stacks that were all aligned alike would share one set of the host's cache.
constexpr size_t STACK_STAGGER_BYTES = 448;

bool has_room(const settings &options, const multiprocessor &unit, const launch &request)
{
    return unit.blocks < MAX_RESIDENT_BLOCKS &&
           unit.threads + request.threads <= (options.architecture == 89 ? 1536 : 2048) &&
           unit.shared_bytes + request.shared_bytes <= options.block_shared_bytes();
}

void occupy(multiprocessor &unit, const launch &request, int blocks)
{
    unit.blocks += blocks;
    unit.threads += blocks * request.threads;
    unit.shared_bytes += blocks * (request.shared_bytes + RESERVED_SHARED_BYTES);
}

template <class T>
std::unique_ptr<T> take_spare(std::vector<std::unique_ptr<T>> &spares)
{
    if (spares.empty())
        return std::make_unique<T>();
    std::unique_ptr<T> spare = std::move(spares.back());
    spares.pop_back();
    return spare;
}

void run_thread()
{
    fiber_entered();
    thread &self = this_thread();
    block &home = this_block();
    home.job->request->code->enter(home.job->request->argument.data());

    note_progress();
    self.team->live &= ~(1u << self.lane);
    if (!self.team->live) {
        home.live_warps--;
        release_block_barrier(home, 0);
    }
    suspend(waiting::EXITED);
}

void start_thread(warp &team, uint32_t lane)
{
    const block &home = *team.home;
    const launch &request = *home.job->request;
    thread &self = team.lanes[lane];
    self.thread_index = {team.index * WARP_LANES + lane, 0, 0};
    self.block_index = {home.index, 0, 0};
    self.block_size = {request.threads, 1, 1};
    self.grid_size = {request.blocks, 1, 1};
    self.shared = home.shared.start;
    self.team = &team;
    self.lane = lane;
    self.reason = waiting::NOTHING;
    self.frame = nullptr;
    self.watch_count = 0;
    self.copies_land_ns = 0;
    self.context.stack = team.stacks.start + lane * STACK_BYTES;
    self.context.stack_bytes = STACK_BYTES - lane * STACK_STAGGER_BYTES;
    fiber_restart(self.context, run_thread);
}

bool start_warp(block &home, uint32_t index)
{
    home.warps.push_back(take_spare(home.card->spare_warps));
    warp &team = *home.warps.back();
    const uint32_t lanes = std::min(WARP_LANES, home.job->request->threads - index * WARP_LANES);
    team.home = &home;
    team.index = index;
    team.live = team.ready = team.gathered = team.sleeping = team.behind_grid = 0;
    team.stalled_until_ns = 0;
    team.cluster_arrivals = 0;
    team.warpgroup = {};
    if (!team.stacks.bytes && !team.stacks.place(WARP_LANES * STACK_BYTES, STACK_BYTES))
        return false;
    team.live = team.ready = WHOLE_WARP >> (WARP_LANES - lanes);
    for (uint32_t lane = 0; lane < lanes; lane++)
        start_thread(team, lane);
    return true;
}

void recycle(machine &card, std::unique_ptr<block> home)
{
    for (auto &team : home->warps)
        card.spare_warps.push_back(std::move(team));
    home->warps.clear();
    card.spare_blocks.push_back(std::move(home));
}

} // namespace

uint32_t blocks_per_multiprocessor(const settings &options, const launch &request)
{
    multiprocessor unit{};
    while (has_room(options, unit, request))
        occupy(unit, request, 1);
    return unit.blocks;
}

bool start_block(machine &card, grid &job)
{
    const launch &request = *job.request;
    multiprocessor *emptiest = nullptr;
    for (multiprocessor &unit : card.multiprocessors)
        if (has_room(card.options, unit, request) && (!emptiest || unit.blocks < emptiest->blocks))
            emptiest = &unit;
    if (!emptiest)
        return false;
    occupy(*emptiest, request, 1);

    card.resident.push_back(take_spare(card.spare_blocks));
    block &home = *card.resident.back();
    home.card = &card;
    home.job = &job;
    home.index = job.unstarted.back();
    job.unstarted.pop_back();
    home.multiprocessor = static_cast<uint32_t>(emptiest - card.multiprocessors.data());
    home.live_warps = (request.threads + WARP_LANES - 1) / WARP_LANES;
    home.copies_in_flight = 0;
    home.holds_next_grid = true;
    home.stalled_until_ns = 0;
    std::fill_n(home.barriers, BLOCK_BARRIERS, block_barrier{});

    bool has_memory = home.shared.place(request.shared_bytes, SHARED_ALIGNMENT);
    for (uint32_t index = 0; has_memory && index < home.live_warps; index++)
        has_memory = start_warp(home, index);
    if (!has_memory) {
        record_failure(card, "the host has no memory for another block");
        return false;
    }
    memset(home.shared.start, POISON, home.shared.bytes);
    return true;
}

void retire_finished_blocks(machine &card)
{
    for (size_t at = 0; at < card.resident.size();) {
        block &home = *card.resident[at];
        if (home.live_warps) {
            at++;
            continue;
        }
        if (home.copies_in_flight)
            record_failure(card, describe_block(home) + " exited with copies to its shared memory in flight");
        if (const char *problem = warpgroup_problem(home))
            record_failure(card, describe_block(home) + " " + problem);
        if (!home.shared.canary_is_intact())
            record_failure(card, describe_block(home) + " wrote just outside its shared memory");
        occupy(card.multiprocessors[home.multiprocessor], *home.job->request, -1);
        home.job->blocks_left--;
        home.job->blocks_holding_next -= home.holds_next_grid;
        recycle(card, std::move(card.resident[at]));
        card.resident.erase(card.resident.begin() + static_cast<ptrdiff_t>(at));
    }
}

void discard_blocks(machine &card)
{
    for (auto &home : card.resident)
        recycle(card, std::move(home));
    card.resident.clear();
    card.events.clear();
}

} // namespace emulator
