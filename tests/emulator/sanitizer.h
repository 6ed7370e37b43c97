// What AddressSanitizer must be told. Without it, these do nothing.
#ifndef FURL_TESTS_EMULATOR_SANITIZER_H
#define FURL_TESTS_EMULATOR_SANITIZER_H

#include <stddef.h>

#if defined(__SANITIZE_ADDRESS__)
#define EMULATOR_SANITIZED 1
#elif defined(__has_feature)
#define EMULATOR_SANITIZED __has_feature(address_sanitizer)
#else
#define EMULATOR_SANITIZED 0
#endif

#if EMULATOR_SANITIZED
#include <sanitizer/asan_interface.h>
#define sanitizer_forbid(start, bytes) __asan_poison_memory_region(start, bytes)
#define sanitizer_allow(start, bytes) __asan_unpoison_memory_region(start, bytes)
#define sanitizer_start_switch(stack, bytes) __sanitizer_start_switch_fiber(nullptr, stack, bytes)
#define sanitizer_finish_switch() __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr)
#else
#define sanitizer_forbid(start, bytes) ((void)0)
#define sanitizer_allow(start, bytes) ((void)0)
#define sanitizer_start_switch(stack, bytes) ((void)0)
#define sanitizer_finish_switch() ((void)0)
#endif

#endif
