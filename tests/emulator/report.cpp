// Failures: catching them, and saying which threads were where.
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>

#include "emulator/backtrace.h"
#include "emulator/machine.h"
#include "emulator/text.h"

namespace emulator
{
namespace
{

constexpr size_t MAX_REPORTED_GROUPS = 40;

// Threads of one block that wait for the same thing at the same place.
struct group {
    const block *home;
    std::string wait;
    std::string place;
    std::vector<uint32_t> threads;
};

std::string describe_wait(const thread &one)
{
    const block &home = *one.team->home;
    const watch &last = one.watches[one.watch_count ? one.watch_count - 1 : 0];
    switch (one.reason) {
    case waiting::WARP:
        if (!(one.team->gathered >> one.lane & 1))
            return "can run";
        return text("wait at %s for lanes %#x%s", one.joined->name, one.joined_lanes & ~one.team->gathered,
                    one.joined_lanes & ~one.team->live ? ", of which some have exited" : "");
    case waiting::BLOCK:
        return one.team->ready ? "can run" : text("wait at block barrier %u", one.team->barrier_number);
    case waiting::WORD:
        return text("poll %s, which holds %u", describe_address(home, last.word).c_str(), last.seen);
    case waiting::MBARRIER:
        return text("wait on %s", describe_mbarrier(home, last.word).c_str());
    case waiting::GRID_AHEAD:
        return "wait for the kernel ahead";
    case waiting::CLOCK:
        return "read the clock";
    case waiting::EXITED:
        return "have exited";
    case waiting::NOTHING:
        break;
    }
    return "can run";
}

using place_cache = std::map<std::vector<uintptr_t>, std::string>;

void add_to_groups(std::vector<group> &groups, place_cache &places, const thread &one)
{
    const auto [known, is_new] = places.try_emplace(find_callers(one.context, one.frame));
    if (is_new)
        known->second = describe_callers(known->first);
    group fresh{one.team->home, describe_wait(one), known->second, {}};
    auto found = std::find_if(groups.begin(), groups.end(), [&](const group &other) {
        return other.home == fresh.home && other.wait == fresh.wait && other.place == fresh.place;
    });
    if (found == groups.end())
        found = groups.insert(found, std::move(fresh));
    found->threads.push_back(one.thread_index.x);
}

std::vector<group> group_threads(const machine &card)
{
    std::vector<group> groups;
    place_cache places;
    for (const auto &home : card.resident)
        for (const auto &team : home->warps)
            for_lanes(team->live, [&](uint32_t lane) {
                if (&team->lanes[lane] != running && groups.size() < MAX_REPORTED_GROUPS)
                    add_to_groups(groups, places, team->lanes[lane]);
            });
    return groups;
}

std::string describe_group(const group &some)
{
    std::string ranges;
    for (size_t first = 0, last = 0; first < some.threads.size(); first = ++last) {
        while (last + 1 < some.threads.size() && some.threads[last + 1] == some.threads[last] + 1)
            last++;
        ranges += text("%s%u", first ? "," : "", some.threads[first]);
        if (last > first)
            ranges += text("-%u", some.threads[last]);
    }
    return describe_block(*some.home) + ": threads " + ranges + " " + some.wait;
}

void print_failure(const machine &card, const std::string &headline, const std::vector<group> &groups)
{
    fprintf(stderr, "emulated GPU, seed %" PRIu64 ": %s\n", card.options.seed, headline.c_str());
    for (const group &some : groups)
        fprintf(stderr, "  %s [%s]\n", describe_group(some).c_str(), some.place.c_str());
}

[[noreturn]] void fail_thread(const char *problem, uintptr_t address, const void *frame)
{
    thread &self = this_thread();
    machine &card = *this_block().card;
    { // The fiber never returns, so nothing may be left for it to free.
        std::vector<uintptr_t> callers = find_callers(self.context, frame);
        if (address)
            callers.insert(callers.begin(), address);
        record_failure(card, text("%s, thread %u: %s [%s]", describe_block(this_block()).c_str(), self.thread_index.x,
                                  problem, describe_callers(callers).c_str()));
    }
    fiber_switch(self.context, card.scheduler);
    abort();
}

struct sigaction outer_action;

void on_bad_access(int number, siginfo_t *info, [[maybe_unused]] void *context)
{
    if (!running) {
        sigaction(number, &outer_action, nullptr); // the access is made again, and the program's own handler has it
        return;
    }
    char problem[512];
    snprintf(problem, sizeof problem, "it reads or writes %s", describe_address(this_block(), info->si_addr).c_str());
#ifdef __x86_64__
    const greg_t *registers = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
    fail_thread(problem, registers[REG_RIP], reinterpret_cast<const void *>(registers[REG_RBP]));
#else
    fail_thread(problem, 0, __builtin_frame_address(0));
#endif
}

} // namespace

std::string kernel_name(const kernel &code)
{
    const char *equals = strstr(code.signature, "= ");
    const char *name = equals ? equals + 2 : code.signature;
    const char *scope_end = strstr(name, "::");
    if (scope_end && strchr("{(", *name)) // an unnamed namespace, as GCC and Clang write it
        name = scope_end + 2;
    return std::string(name, strcspn(name, ";]"));
}

std::string describe_block(const block &home)
{
    return text("%s, block %u", kernel_name(*home.job->request->code).c_str(), home.index);
}

phrase describe_address(const block &home, const void *address)
{
    if (!home.shared.is_near(address))
        return phrase(home.card->memory.describe(address));
    return phrase(text("byte %td of shared memory (%zu bytes)",
                       static_cast<const uint8_t *>(address) - home.shared.start, home.shared.bytes));
}

void record_failure(machine &card, const std::string &message)
{
    if (!card.failure.empty())
        return;
    card.failure = message;
    if (!card.options.quiet)
        print_failure(card, message, group_threads(card));
}

void record_deadlock(machine &card)
{
    constexpr size_t QUOTED_GROUPS = 4;
    if (!card.failure.empty())
        return;
    const std::vector<group> groups = group_threads(card);
    card.failure = "deadlock";
    for (size_t n = 0; n < std::min(groups.size(), QUOTED_GROUPS); n++)
        card.failure += (n ? "; " : ": ") + describe_group(groups[n]);
    if (!card.options.quiet)
        print_failure(card, "deadlock", groups);
}

void fault(const char *format, ...)
{
    char problem[768];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    fail_thread(problem, 0, __builtin_frame_address(0));
}

// cmocka installs a handler of its own for each test, so once is not enough.
void catch_bad_accesses()
{
    static std::mutex lock;
    const std::lock_guard<std::mutex> held(lock);
    struct sigaction ours = {};
    struct sigaction before;
    ours.sa_sigaction = on_bad_access;
    ours.sa_flags = SA_SIGINFO | SA_NODEFER;
    if (sigaction(SIGSEGV, &ours, &before) == 0 && before.sa_sigaction != on_bad_access)
        outer_action = before;
}

} // namespace emulator
