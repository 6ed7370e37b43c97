/* Opens the CUDA back end on an emulated card other than the default. */
#ifndef FURL_TESTS_EMULATOR_CARDS_H
#define FURL_TESTS_EMULATOR_CARDS_H

#include "backend/backend.h"

/* With one of README.md's variables set, for this call only. */
furl_status open_card_with(const char *variable, const char *value, const backend_options *options, backend **out,
                           furl_error *error);

/* It has 99 KB of shared memory, and none of Hopper's instructions. */
furl_status open_older_card(const backend_options *options, backend **out, furl_error *error);

/* It cannot hold a whole grid at once. */
furl_status open_crowded_card(const backend_options *options, backend **out, furl_error *error);

#endif
