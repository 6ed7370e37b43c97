#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

char *path_join(const char *folder, const char *name)
{
    size_t length = strlen(folder);
    buffer path = {0};
    return buffer_printf(&path, "%s%s%s", folder, length > 0 && folder[length - 1] != '/' ? "/" : "", name) ? path.data
                                                                                                            : NULL;
}

bool path_is_file(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

bool path_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static furl_status read_open_file(int file, const char *path, size_t limit_bytes, buffer *out, furl_error *error)
{
    struct stat info;
    if (fstat(file, &info) != 0)
        return fail(error, FURL_IO_ERROR, "%s: %s", path, strerror(errno));
    if (!S_ISREG(info.st_mode))
        return fail(error, FURL_BAD_FILE, "%s is not a regular file", path);
    size_t left = (size_t)info.st_size;
    if (left > limit_bytes)
        return fail(error, FURL_TOO_LARGE, "%s has %zu bytes, and the limit is %zu", path, left, limit_bytes);
    if (!buffer_reserve(out, left))
        return fail_memory(error, path);
    out->data[out->length] = '\0';
    while (left > 0) {
        ssize_t count = read(file, out->data + out->length, left);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            return fail(error, FURL_IO_ERROR, "%s: %s", path, count ? strerror(errno) : "it shrank while being read");
        left -= (size_t)count;
        out->length += (size_t)count;
        out->data[out->length] = '\0';
    }
    return FURL_OK;
}

furl_status file_read(const char *path, size_t limit_bytes, buffer *out, furl_error *error)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        furl_status status = errno == ENOENT || errno == ENOTDIR ? FURL_NOT_FOUND : FURL_IO_ERROR;
        return fail(error, status, "%s: %s", path, strerror(errno));
    }
    furl_status status = read_open_file(file, path, limit_bytes, out, error);
    close(file);
    return status;
}
