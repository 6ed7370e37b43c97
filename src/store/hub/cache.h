/* One repository's corner of Hugging Face's cache:
 *
 *   models--org--name/refs/<revision>            holds a commit's hash
 *                     blobs/<hash>               a file's bytes; <hash>.incomplete while they arrive
 *                     snapshots/<commit>/<file>  a relative link to a blob
 *                     .no_exist/<commit>/<file>  empty: the commit has no such file
 *   .locks/models--org--name/<hash>.lock         held with flock while a blob is written */
#ifndef FURL_STORE_HUB_CACHE_H
#define FURL_STORE_HUB_CACHE_H

#include <limits.h>

#include "base/error.h"
#include "base/progress.h"
#include "store/hub/digest.h"

enum { REPOSITORY_LIMIT_BYTES = 200, INNER_PATH_LIMIT_BYTES = 255, ROOT_LIMIT_BYTES = PATH_MAX - 1024 };

/* Every part of a path has a limit, and together they fit. */
typedef struct {
    char text[PATH_MAX];
} cache_path;

typedef struct {
    char name[REPOSITORY_LIMIT_BYTES + 1]; /* org/name */
    char revision[INNER_PATH_LIMIT_BYTES + 1];
    char commit[SHA1_DIGITS + 1]; /* empty until it is known */
    char root[ROOT_LIMIT_BYTES + 1];
    char folder[REPOSITORY_LIMIT_BYTES + 16]; /* models--org--name */
} repository;

bool is_hash(const char *text, size_t digits);

/* Whether a relative path stays inside the folder that it is joined to, and is within the limit. Every file name that
 * is passed below must be. */
bool is_inner_path(const char *text);

/* Fills in the name and the revision, or returns false. */
bool repository_parse(repository *self, const char *text);
furl_status repository_open(repository *self, const char *text, furl_error *error);

/* A path in the repository's folder. */
cache_path cache_path_of(const repository *self, const char *format, ...) __attribute__((format(printf, 2, 3)));
cache_path cache_snapshot_file(const repository *self, const char *file);

/* Sets the commit from the revision, if the cache knows it. */
bool cache_read_ref(repository *self);
furl_status cache_write_ref(const repository *self, furl_error *error);

furl_status cache_mark_absent(const repository *self, const char *file, furl_error *error);
bool cache_is_marked_absent(const repository *self, const char *file);

furl_status cache_link(const repository *self, const char *file, const char *hash, furl_error *error);

/* Waits for the blob's lock, telling `sink` of `file` meanwhile. Closing `*lock` releases it. */
furl_status cache_lock(const repository *self, const char *hash, const char *file, const progress *sink, int *lock,
                       furl_error *error);

/* Opens for reading and writing, making the file and the folders above it as needed. */
furl_status cache_create(cache_path path, int *descriptor, furl_error *error);

/* Words errno, and evaluates to FURL_IO_ERROR. */
#define fail_writing(error, path) (describe_write_failure(error, path), FURL_IO_ERROR)
void describe_write_failure(furl_error *error, const char *path);

#endif
