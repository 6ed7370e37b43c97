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

// Text with nothing to free, for the arguments of a call that never returns.
struct phrase {
    explicit phrase(const std::string &words)
    {
        snprintf(letters, sizeof letters, "%s", words.c_str());
    }

    const char *c_str() const
    {
        return letters;
    }

    char letters[256];
};

} // namespace emulator

#endif
