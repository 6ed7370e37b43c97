// Stacks that take turns on one host thread.
#ifndef FURL_TESTS_EMULATOR_FIBER_H
#define FURL_TESTS_EMULATOR_FIBER_H

#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__) && !defined(EMULATOR_PORTABLE_FIBERS)
#define EMULATOR_FAST_FIBERS 1
#else
#define EMULATOR_FAST_FIBERS 0
#include <ucontext.h>
#endif

namespace emulator
{

constexpr size_t STACK_BYTES = 128 << 10;

struct fiber {
#if EMULATOR_FAST_FIBERS
    void *saved;
#else
    ucontext_t saved;
#endif
    uint8_t *stack; // the lowest address
    size_t stack_bytes;
};

// The calling host thread's own stack.
void fiber_adopt(fiber &host);

// Forgets whatever the fiber was doing. `entry` calls fiber_entered first, and never returns.
void fiber_restart(fiber &task, void (*entry)());
void fiber_entered();

void fiber_switch(fiber &from, fiber &to);

} // namespace emulator

#endif
