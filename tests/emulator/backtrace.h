// Where in a kernel's source a fiber is.
#ifndef FURL_TESTS_EMULATOR_BACKTRACE_H
#define FURL_TESTS_EMULATOR_BACKTRACE_H

#include <string>
#include <vector>

#include "emulator/fiber.h"

namespace emulator
{

// Follows frame pointers from `frame` for as long as they stay in the fiber's stack.
std::vector<uintptr_t> find_callers(const fiber &task, const void *frame);

// "attend.cuh:88 < loop.cu:120", without the emulator's own files. It is empty without addr2line or debug information.
std::string describe_callers(const std::vector<uintptr_t> &callers);

} // namespace emulator

#endif
