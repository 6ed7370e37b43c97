#include "cli/logits_file.h"

/* The JSON is padded with spaces to this, so that it can be written again once the shape is known. */
enum { HEADER_BYTES = 184 };

static void write_header(const logits_file *self)
{
    char json[HEADER_BYTES];
    (void)snprintf(json, sizeof json, "{\"logits\":{\"dtype\":\"F32\",\"shape\":[%zu,%zu],\"data_offsets\":[0,%zu]}}",
                   self->rows, self->width, self->rows * self->width * sizeof(float));
    const unsigned char length[8] = {HEADER_BYTES};
    (void)fwrite(length, 1, sizeof length, self->file.stream);
    (void)fprintf(self->file.stream, "%-*s", HEADER_BYTES, json);
}

furl_status logits_file_open(logits_file *self, const char *path, furl_error *error)
{
    furl_status status = draft_open(&self->file, path, error);
    if (status == FURL_OK)
        write_header(self);
    return status;
}

bool logits_file_add(void *context, uint32_t position, const float *logits, size_t count)
{
    (void)position;
    logits_file *self = context;
    self->rows++;
    self->width = count;
    return fwrite(logits, sizeof *logits, count, self->file.stream) == count;
}

furl_status logits_file_commit(logits_file *self, furl_error *error)
{
    if (fseek(self->file.stream, 0, SEEK_SET) != 0)
        return fail(error, FURL_IO_ERROR, "cannot write %s; check the free space", self->file.path);
    write_header(self);
    return draft_commit(&self->file, error);
}
