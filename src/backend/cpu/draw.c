#include "backend/cpu/draw.h"

#include <stdbool.h>

#include "base/checked.h"

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

typedef struct {
    uint32_t token;
    uint32_t key;
    uint64_t weight; /* 1 for top_k, and the mass for top_p */
} candidate;

size_t draw_scratch_bytes(size_t vocabulary)
{
    return round_up(2 * (vocabulary + 1) * sizeof(candidate), 128);
}

/* The key at which the weights, summed from the largest key down, first reach the target. It is found a digit at a
 * time, each time among those that share the digits before. */
static uint32_t key_reaching(const candidate *all, size_t count, uint64_t target, candidate *spare)
{
    uint32_t key = 0;
    for (int shift = 32 - DIGIT_BITS;; shift = shift > DIGIT_BITS ? shift - DIGIT_BITS : 0) {
        uint64_t weights[DIGITS] = {0};
        for (size_t i = 0; i < count; i++)
            weights[all[i].key >> shift & (DIGITS - 1)] += all[i].weight;
        uint32_t digit = DIGITS - 1;
        for (; digit > 0 && weights[digit] < target; digit--)
            target -= weights[digit];
        key |= digit << shift;
        if (shift == 0)
            return key;
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            candidate next = all[i];
            spare[kept] = next;
            kept += (next.key >> shift & (DIGITS - 1)) == digit;
        }
        all = spare;
        count = kept;
    }
}

static size_t keep_from(candidate *all, size_t count, uint32_t least_key)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        candidate next = all[i];
        all[kept] = next;
        kept += next.key >= least_key;
    }
    return kept;
}

/* A logit that at least k tokens reach: the smallest of the largest in each of k runs. Few others pass it. */
static float top_k_bound(const float *logits, uint32_t vocabulary, uint32_t k)
{
    enum { WIDTH = 16 };
    size_t run = k > 0 ? vocabulary / k / WIDTH * WIDTH : 0;
    if (run == 0)
        return -INFINITY;
    float bound = INFINITY;
    for (const float *end = logits + k * run; logits < end; logits += run) {
        float peaks[WIDTH];
        memcpy(peaks, logits, sizeof peaks);
        for (const float *at = logits; at < logits + run; at += WIDTH)
            for (int i = 0; i < WIDTH; i++)
                peaks[i] = at[i] > peaks[i] ? at[i] : peaks[i];
        float peak = peaks[0];
        for (int i = 1; i < WIDTH; i++)
            peak = peaks[i] > peak ? peaks[i] : peak;
        bound = peak < bound ? peak : bound;
    }
    return bound;
}

/* The noise in pick_score is below -log(uniform), which the draw's leading zeros bound. Most tokens thus lose without
 * a logarithm being taken. */
static bool might_beat(float best, float scaled_logit, uint64_t stream, uint32_t token)
{
    int zeros = __builtin_clzll(pick_draw(stream, token) << 24 | 1);
    return scaled_logit + (float)(zeros + 1) * 0.6932F + 0.01F >= best;
}

int32_t draw_token(const float *logits, uint32_t vocabulary, float largest, const pick_settings *settings,
                   uint32_t position, void *scratch)
{
    float temperature = settings->temperature;
    candidate *kept = scratch;
    candidate *spare = kept + vocabulary + 1;
    float least = top_k_bound(logits, vocabulary, settings->top_k);
    size_t count = 0;
    for (uint32_t token = 0; token < vocabulary; token++)
        if (logits[token] >= least)
            kept[count++] = (candidate){token, pick_order_key(logits[token]), 1};

    if (settings->top_k > 0 && settings->top_k < count)
        count = keep_from(kept, count, key_reaching(kept, count, settings->top_k, spare));
    if (settings->top_p < 1) {
        uint64_t total = 0;
        for (size_t i = 0; i < count; i++)
            total += kept[i].weight = pick_mass(logits[kept[i].token], largest, temperature);
        count = keep_from(kept, count, key_reaching(kept, count, pick_mass_target(total, settings->top_p), spare));
    }

    float min_p_floor = pick_min_p_floor(largest, temperature, settings->min_p);
    uint64_t stream = pick_stream(settings->seed, position);
    int32_t winner = PICK_NO_TOKEN;
    float best = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        uint32_t token = kept[i].token;
        if (logits[token] < min_p_floor || !might_beat(best, (logits[token] - largest) / temperature, stream, token))
            continue;
        float score = pick_score(logits[token], largest, temperature, stream, token);
        if (score > best || winner == PICK_NO_TOKEN) {
            best = score;
            winner = (int32_t)token;
        }
    }
    return winner;
}
