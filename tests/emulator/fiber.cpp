#include "emulator/fiber.h"

#include <pthread.h>

#include "emulator/sanitizer.h"

#if EMULATOR_FAST_FIBERS
// swapcontext makes a system call for the signal mask, and a warp switches 32 times for each shuffle.
extern "C" void emulator_switch_stacks(void **from, void *to);
asm(R"(
    .pushsection .text
    .type emulator_switch_stacks, @function
emulator_switch_stacks:
    pushq %rbp
    pushq %rbx
    pushq %r12
    pushq %r13
    pushq %r14
    pushq %r15
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    popq %r15
    popq %r14
    popq %r13
    popq %r12
    popq %rbx
    popq %rbp
    ret
    .size emulator_switch_stacks, . - emulator_switch_stacks
    .popsection
)");
#endif

namespace emulator
{

void fiber_adopt(fiber &host)
{
    pthread_attr_t attributes;
    void *stack = nullptr;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &stack, &host.stack_bytes);
    pthread_attr_destroy(&attributes);
    host.stack = static_cast<uint8_t *>(stack);
}

void fiber_restart(fiber &task, void (*entry)())
{
    sanitizer_allow(task.stack, task.stack_bytes);
#if EMULATOR_FAST_FIBERS
    constexpr int SAVED_REGISTERS = 6;
    void **top = reinterpret_cast<void **>(task.stack + task.stack_bytes);
    *--top = nullptr; // where a call would have left its return address
    *--top = reinterpret_cast<void *>(entry);
    for (int n = 0; n < SAVED_REGISTERS; n++)
        *--top = nullptr;
    task.saved = top;
#else
    getcontext(&task.saved);
    task.saved.uc_stack.ss_sp = task.stack;
    task.saved.uc_stack.ss_size = task.stack_bytes;
    task.saved.uc_link = nullptr;
    makecontext(&task.saved, entry, 0);
#endif
}

void fiber_entered()
{
    sanitizer_finish_switch();
}

void fiber_switch(fiber &from, fiber &to)
{
    sanitizer_start_switch(to.stack, to.stack_bytes);
#if EMULATOR_FAST_FIBERS
    emulator_switch_stacks(&from.saved, to.saved);
#else
    swapcontext(&from.saved, &to.saved);
#endif
    sanitizer_finish_switch();
}

} // namespace emulator
