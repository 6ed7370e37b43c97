#include "engine/kv_tiers.h"

#include <elf.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/checked.h"
#include "bitfurl.h"
#include "engine/kv/ahead.h"
#include "engine/kv/ledger.h"
#include "engine/request.h"

enum { MOST_SALT_BYTES = REQUEST_MAX_SALT_BYTES + 64 };

static void fold(uint64_t hash[2], const void *bytes, size_t count)
{
    XXH128_hash_t parts[2] = {{hash[0], hash[1]}, XXH3_128bits(bytes, count)};
    XXH128_hash_t next = XXH3_128bits(parts, sizeof parts);
    hash[0] = next.low64;
    hash[1] = next.high64;
}

static void fold_text(uint64_t hash[2], const char *text)
{
    fold(hash, text, strlen(text));
}

/* The linker's notes hold its hash of the program or library that this code is part of. */
static int fold_build(struct dl_phdr_info *object, size_t size, void *hash)
{
    (void)size;
    const ElfW(Phdr) *end = object->dlpi_phdr + object->dlpi_phnum;
    bool is_ours = false;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < end; part++)
        is_ours |= part->p_type == PT_LOAD && (uintptr_t)fold_build - object->dlpi_addr - part->p_vaddr < part->p_memsz;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; is_ours && part < end; part++)
        if (part->p_type == PT_NOTE)
            fold(hash, (const void *)(object->dlpi_addr + part->p_vaddr), part->p_memsz); // NOLINT(*-int-to-ptr)
    return is_ours;
}

/* Packed and BF16 weights give the same bits, and so do any number of threads, so neither is part of it. */
static void identify(const engine *self, uint64_t hash[2])
{
    const backend_info *info = &self->device->info;
    const plan *forward = &self->model->forward;
    fingerprint_get(self->content, hash);
    fold(hash, self->model->config_hash, sizeof self->model->config_hash);
    fold(hash, forward->ropes, forward->rope_count * sizeof *forward->ropes);
    for (size_t i = 0; i < forward->tensor_count; i++)
        fold_text(hash, forward->tensors[i].name);
    fold_text(hash, FURL_VERSION);
    (void)dl_iterate_phdr(fold_build, hash);
    fold_text(hash, info->name);
    fold_text(hash, info->strategy);
    const size_t settings[] = {self->where.kind, self->reproducible, info->page_tokens};
    fold(hash, settings, sizeof settings);
    fold(hash, info->page_bytes, sizeof info->page_bytes);
}

void kv_tiers_warn(void *shared, const furl_error *cause)
{
    const warning_sink *sink = &((const shared_device *)shared)->on_warning;
    char message[sizeof cause->message + 32];
    (void)snprintf(message, sizeof message, "the disk cache is off: %s", cause->message);
    if (sink->say)
        sink->say(sink->context, message);
}

furl_status kv_tiers_open(shared_device *shared, const language_model *draft, size_t host_bytes, size_t disk_bytes,
                          furl_error *error)
{
    store_options options = {host_bytes, disk_bytes, shared->cache_folder, .on_disk_failure = kv_tiers_warn,
                             .context = shared};
    for (const engine *each = LIST_FIRST(&shared->engines); each; each = LIST_NEXT(each, link)) {
        if (!each->device->calls->save_pages)
            return FURL_OK;
        options.most_tokens = (uint32_t)max_size(options.most_tokens, each->context);
        for (uint32_t group = 0; group < each->schedule.space.group_count; group++) {
            size_t bytes = record_size(MOST_SALT_BYTES, each->context, each->device->info.saved_page_bytes[group]);
            options.most_record_bytes = max_size(options.most_record_bytes, bytes);
        }
    }
    if (disk_bytes < options.most_record_bytes)
        options.disk_bytes = 0;
    if (options.disk_bytes == 0 && host_bytes < host_pages_least_bytes(options.most_record_bytes))
        return FURL_OK;
    if (!(shared->store = store_open(&options)))
        return fail_memory(error, "KV in host memory");
    uint64_t number = 0;
    for (engine *each = LIST_FIRST(&shared->engines); each; each = LIST_NEXT(each, link)) {
        kv_space *space = &each->schedule.space;
        space->store = each->model == draft ? NULL : shared->store;
        space->identity[0] = ++number;
        if (shared->store->disk)
            identify(each, space->identity);
    }
    return FURL_OK;
}

void kv_tiers_leave(engine *self)
{
    shared_device *shared = self->shared;
    if (shared->store && shared->fault.status == FURL_OK)
        store_flush(&self->schedule.space);
    if (LIST_FIRST(&shared->engines) == self && !LIST_NEXT(self, link))
        store_close(shared->store, self->device);
}

bool kv_tiers_work_ahead(engine *any)
{
    shared_device *shared = any->shared;
    page_ledger *ledger = &shared->schedules.ledger;
    if (shared->running || shared->fault.status != FURL_OK)
        return false;
    return ledger_grow_ahead(ledger) || (shared->store && ahead_while_idle(shared->store, ledger));
}

size_t kv_tiers_capacity(const engine *any, memory_tier tier)
{
    const kv_store *store = any->shared->store;
    if (tier == TIER_DEVICE)
        return any->shared->schedules.ledger.capacity_bytes;
    if (tier == TIER_HOST)
        return store && store_has_host_tier(store) ? store->options.host_bytes : 0;
    return store && store->disk ? store->options.disk_bytes : 0;
}
