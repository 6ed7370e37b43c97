// Clusters of blocks: each other's shared memory, and their barrier.
#include <algorithm>

#include "emulator/machine.h"

namespace emulator
{
namespace
{

constexpr uint32_t LOOK_NS = 500;

uint32_t peer_index(uint32_t rank)
{
    const block &home = this_block();
    const uint32_t size = home.job->request->cluster_blocks;
    if (rank >= size)
        fault("a cluster of %u blocks has none of rank %u", size, rank);
    return home.index / size * size + rank;
}

// Or nullptr, if it has not started or has exited.
block *find_peer(uint32_t rank)
{
    for (const auto &other : this_block().card->resident)
        if (other->job == this_block().job && other->index == peer_index(rank) && other->live_warps)
            return other.get();
    return nullptr;
}

bool has_arrived(uint32_t rank)
{
    const std::vector<uint32_t> &unstarted = this_block().job->unstarted;
    const block *peer = find_peer(rank);
    if (!peer)
        return std::find(unstarted.begin(), unstarted.end(), peer_index(rank)) == unstarted.end();
    return std::all_of(peer->warps.begin(), peer->warps.end(), [](const auto &team) {
        return !team->live || team->cluster_arrivals >= this_thread().team->cluster_arrivals;
    });
}

} // namespace

block &peer_block(uint32_t rank)
{
    block *peer = find_peer(rank);
    if (!peer)
        fault("the block of rank %u in this cluster is not running", rank);
    return *peer;
}

void *peer_address(const void *mine, uint32_t rank)
{
    check_shared(mine, 1, 1, "an address for another block");
    return peer_block(rank).shared.start + (static_cast<const uint8_t *>(mine) - running->shared);
}

void arrive_in_cluster()
{
    sync_warp(WHOLE_WARP);
    if (this_thread().lane == 0) {
        this_thread().team->cluster_arrivals++;
        note_progress();
    }
}

void await_cluster()
{
    for (uint32_t rank = 0; this_thread().lane == 0 && rank < this_block().job->request->cluster_blocks; rank++)
        while (!has_arrived(rank))
            sleep_for(LOOK_NS);
    sync_warp(WHOLE_WARP);
}

} // namespace emulator
