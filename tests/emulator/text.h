// printf into a string.
#ifndef FURL_TESTS_EMULATOR_TEXT_H
#define FURL_TESTS_EMULATOR_TEXT_H

#include <stdarg.h>
#include <stdio.h>

#include <string>

namespace emulator
{

__attribute__((format(printf, 1, 0))) inline std::string text_from(const char *format, va_list arguments)
{
    char line[1024];
    vsnprintf(line, sizeof line, format, arguments);
    return line;
}

__attribute__((format(printf, 1, 2))) inline std::string text(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    std::string line = text_from(format, arguments);
    va_end(arguments);
    return line;
}

} // namespace emulator

#endif
