#include "emulator/backtrace.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "emulator/text.h"

namespace emulator
{

__attribute__((no_sanitize("address"))) std::vector<uintptr_t> find_callers(const fiber &task, const void *frame)
{
    std::vector<uintptr_t> callers;
    uintptr_t lowest = reinterpret_cast<uintptr_t>(task.stack);
    const uintptr_t highest = lowest + task.stack_bytes - 2 * sizeof(void *);
    for (;;) {
        const uintptr_t at = reinterpret_cast<uintptr_t>(frame);
        if (at < lowest || at > highest || at % sizeof(void *))
            return callers;
        const void *const *links = static_cast<const void *const *>(frame);
        if (links[1])
            callers.push_back(reinterpret_cast<uintptr_t>(links[1]) - 1);
        lowest = at + 1;
        frame = links[0];
    }
}

std::string describe_callers(const std::vector<uintptr_t> &callers)
{
    Dl_info program;
    if (callers.empty() || !dladdr(reinterpret_cast<void *>(describe_callers), &program))
        return "";
    std::string command = text("addr2line -i -e /proc/%d/exe 2>/dev/null", getpid());
    for (uintptr_t caller : callers)
        command += text(" %#" PRIxPTR, caller - reinterpret_cast<uintptr_t>(program.dli_fbase));
    FILE *lines = popen(command.c_str(), "r"); // NOLINT(cert-env33-c): the command holds only numbers
    if (!lines)
        return "";
    std::string places;
    for (char line[1024]; fgets(line, sizeof line, lines);) {
        const char *slash = strrchr(line, '/');
        const char *name = slash ? slash + 1 : line;
        if (strstr(name, ".cu") && !strstr(line, "emulator/include/"))
            places += (places.empty() ? "" : " < ") + std::string(name, strcspn(name, " \n"));
    }
    pclose(lines);
    return places;
}

} // namespace emulator
