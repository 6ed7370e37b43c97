/* How every bitfurl call reports failure. Included by bitfurl.h. */
#ifndef BITFURL_STATUS_H
#define BITFURL_STATUS_H

/* Later releases may add values, so treat any other than FURL_OK as a failure. */
typedef enum furl_status {
    FURL_OK = 0,
    FURL_BAD_ARGUMENT = 1,  /* the caller's value is wrong */
    FURL_NOT_FOUND = 2,     /* a file, folder or hub model is missing */
    FURL_BAD_FILE = 3,      /* a file is damaged, or is not what its name says */
    FURL_UNSUPPORTED = 4,   /* valid, but bitfurl cannot run it exactly */
    FURL_TOO_LARGE = 5,     /* past a stated limit, such as the context */
    FURL_OUT_OF_MEMORY = 6, /* on the host, on the device or in a budget */
    FURL_IO_ERROR = 7,      /* the disk or the network failed */
    FURL_DEVICE_ERROR = 8,  /* the GPU is missing or has faulted */
    FURL_CANCELLED = 9      /* a callback asked to stop */
} furl_status;

/* Owned by the caller, and written only on failure. Every call accepts NULL in its place. Its size never changes. */
typedef struct furl_error {
    furl_status status;
    char message[1020]; /* one line of UTF-8: the cause, and what to do about it */
} furl_error;

#endif
