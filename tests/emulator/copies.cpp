// mbarriers, and the asynchronous copies that signal through them.
#include <string.h>

#include <algorithm>

#include "emulator/machine.h"
#include "emulator/text.h"

namespace emulator
{
namespace
{

constexpr uint32_t COPY_UNIT_BYTES = 16;
constexpr uint32_t USUAL_COPY_NS = 2000;
constexpr uint32_t SLOW_COPY_NS = 16'000;
constexpr uint32_t COPIES_PER_SLOW_COPY = 16;

// It lives in the kernel's own eight bytes, so that overwriting them is seen. Only a phase's end changes the first
// word.
struct mbarrier {
    uint32_t mark : 20;
    uint32_t arrivals : 11;
    uint32_t parity : 1; // of the phase that has not ended
    uint32_t pending : 11;
    int32_t bytes : 21;
};
static_assert(sizeof(mbarrier) == sizeof(uint64_t));

constexpr uint32_t MBARRIER_MARK = 0xba221;
constexpr uint32_t MAX_ARRIVALS = (1 << 11) - 1;
constexpr int64_t MAX_TRANSACTION_BYTES = (1 << 20) - 1;

// Returns what is wrong, or nullptr. A copy may count its bytes before they are expected.
const char *update(uint64_t *word, uint32_t arrivals, int64_t bytes)
{
    mbarrier &state = *reinterpret_cast<mbarrier *>(word);
    if (state.mark != MBARRIER_MARK)
        return "was overwritten";
    if (arrivals > state.pending)
        return "has more arrivals than its phase expects";
    if (std::abs(state.bytes + bytes) > MAX_TRANSACTION_BYTES)
        return "has more transaction bytes than it can count";
    state.bytes += static_cast<int32_t>(bytes);
    state.pending -= arrivals;
    if (state.pending == 0 && state.bytes == 0) {
        state.parity ^= 1;
        state.pending = state.arrivals;
    }
    return nullptr;
}

void update_later(block &home, uint64_t *barrier, uint32_t arrivals, int64_t bytes)
{
    if (const char *problem = update(barrier, arrivals, bytes))
        record_failure(*home.card, text("%s: as a copy lands, %s %s", describe_block(home).c_str(),
                                        describe_mbarrier(home, barrier).c_str(), problem));
}

const mbarrier &checked_mbarrier(const uint64_t *barrier)
{
    check_shared(barrier, sizeof *barrier, sizeof *barrier, "an mbarrier");
    const mbarrier &state = *reinterpret_cast<const mbarrier *>(barrier);
    if (state.mark != MBARRIER_MARK)
        fault("the mbarrier at %s was never initialized, or was overwritten",
              describe_address(this_block(), barrier).c_str());
    return state;
}

void check_source(const void *from, uint32_t bytes, const char *what)
{
    const block &home = this_block();
    if (bytes == 0 || bytes % COPY_UNIT_BYTES || reinterpret_cast<uintptr_t>(from) % COPY_UNIT_BYTES)
        fault("%s of %u bytes from %s is not in whole, aligned units of 16", what, bytes,
              describe_address(home, from).c_str());
    if (!home.card->memory.holds(from, bytes))
        fault("%s of %u bytes from %s is out of bounds", what, bytes, describe_address(home, from).c_str());
}

struct copy {
    block *home;
    uint8_t *to;
    const uint8_t *from;
    uint32_t bytes;
    uint64_t *barrier;
    std::vector<uint8_t> early; // the source as it was at the start, for a copy that reads it then

    void operator()() const
    {
        const uint8_t *source = early.empty() ? from : early.data();
        if (!is_poison(to, bytes) && memcmp(to, source, bytes) != 0)
            record_failure(*home->card,
                           text("%s: the %u bytes from %s were written while a copy to them was in flight",
                                describe_block(*home).c_str(), bytes, describe_address(*home, to).c_str()));
        memcpy(to, source, bytes);
        home->copies_in_flight--;
        if (barrier)
            update_later(*home, barrier, 0, -int64_t{bytes});
    }
};

void check_copy(void *to, const void *from, uint32_t bytes, uint64_t *barrier)
{
    check_source(from, bytes, "a copy");
    check_shared(to, bytes, COPY_UNIT_BYTES, "a copy's destination");
    if (barrier)
        checked_mbarrier(barrier);
    note_progress();
}

void schedule_copy(block &home, void *to, const void *from, uint32_t bytes, uint64_t *barrier)
{
    machine &card = *home.card;
    copy pending{&home, static_cast<uint8_t *>(to), static_cast<const uint8_t *>(from), bytes, barrier, {}};
    if (card.random(2))
        pending.early.assign(pending.from, pending.from + bytes);
    memset(to, POISON, bytes);
    home.copies_in_flight++;

    const bool is_slow = card.random(COPIES_PER_SLOW_COPY) == 0;
    const uint64_t lands_ns = card.clock_ns + 1 + card.random(is_slow ? SLOW_COPY_NS : USUAL_COPY_NS);
    if (!barrier)
        this_thread().copies_land_ns = std::max(this_thread().copies_land_ns, lands_ns);
    card.events.emplace(lands_ns, std::move(pending));
}

} // namespace

void check_shared(const void *first, size_t bytes, size_t alignment, const char *what)
{
    const block &home = this_block();
    if (!home.shared.holds(first, bytes))
        fault("%s, %zu bytes at %s, is outside the block's shared memory", what, bytes,
              describe_address(home, first).c_str());
    if (reinterpret_cast<uintptr_t>(first) & (alignment - 1))
        fault("%s at %s is not aligned to %zu bytes", what, describe_address(home, first).c_str(), alignment);
}

uint32_t shared_window_address(const void *pointer)
{
    check_shared(pointer, 0, 1, "an address");
    return RESERVED_SHARED_BYTES + static_cast<uint32_t>(static_cast<const uint8_t *>(pointer) - running->shared);
}

phrase describe_mbarrier(const block &home, const void *barrier)
{
    const mbarrier &state = *static_cast<const mbarrier *>(barrier);
    return phrase(text("the mbarrier at %s (in a phase of parity %u, short of %u of %u arrivals and %d bytes)",
                       describe_address(home, barrier).c_str(), state.parity, state.pending, state.arrivals,
                       state.bytes));
}

void mbarrier_init(uint64_t *barrier, uint32_t arrivals)
{
    check_shared(barrier, sizeof *barrier, sizeof *barrier, "an mbarrier");
    if (arrivals == 0 || arrivals > MAX_ARRIVALS)
        fault("an mbarrier cannot count %u arrivals", arrivals);
    *reinterpret_cast<mbarrier *>(barrier) = {MBARRIER_MARK, arrivals, 0, arrivals, 0};
}

void mbarrier_arrive(uint64_t *barrier, uint32_t expected_bytes)
{
    checked_mbarrier(barrier);
    note_progress();
    if (const char *problem = update(barrier, 1, expected_bytes))
        fault("%s %s", describe_mbarrier(this_block(), barrier).c_str(), problem);
}

bool mbarrier_test(uint64_t *barrier, uint32_t parity, bool may_sleep)
{
    const mbarrier &state = checked_mbarrier(barrier);
    if (parity > 1)
        fault("an mbarrier is asked about parity %u", parity);
    const uint32_t *first_word = reinterpret_cast<const uint32_t *>(barrier);
    if (state.parity == parity)
        watch_word(first_word, *first_word, waiting::MBARRIER, may_sleep);
    return state.parity != parity;
}

void mbarrier_arrive_after_copies(uint64_t *barrier)
{
    checked_mbarrier(barrier);
    note_progress();
    block *home = &this_block();
    home->copies_in_flight++;
    home->card->events.emplace(this_thread().copies_land_ns, [home, barrier] {
        home->copies_in_flight--;
        update_later(*home, barrier, 1, 0);
    });
}

void start_copy(void *to, const void *from, uint32_t bytes, uint64_t *barrier)
{
    check_copy(to, from, bytes, barrier);
    schedule_copy(this_block(), to, from, bytes, barrier);
}

void start_copy_to_peer(void *to, const void *from, uint32_t bytes, uint64_t *barrier, uint32_t rank)
{
    check_copy(to, from, bytes, barrier);
    schedule_copy(peer_block(rank), peer_address(to, rank), from, bytes,
                  static_cast<uint64_t *>(peer_address(barrier, rank)));
}

void mbarrier_arrive_in_peer(uint64_t *barrier, uint32_t rank)
{
    note_progress();
    if (const char *problem = update(static_cast<uint64_t *>(peer_address(barrier, rank)), 1, 0))
        fault("the mbarrier at %s in the block of rank %u %s", describe_address(this_block(), barrier).c_str(), rank,
              problem);
}

void check_prefetch(const void *from, uint32_t bytes)
{
    check_source(from, bytes, "a prefetch");
    note_progress();
}

} // namespace emulator
