/* Takes the place of the CUDA back end in a build without nvcc. */
#include "backend/backend.h"

furl_status cuda_backend_open(const backend_options *options, backend **out, furl_error *error)
{
    (void)options;
    *out = NULL;
    return fail(error, FURL_DEVICE_ERROR,
                "this build has no CUDA back end; install the CUDA toolkit and run make again, or use --device cpu");
}
