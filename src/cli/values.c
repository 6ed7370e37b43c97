/* The kinds of value that arguments.h declares. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/arguments.h"

static const char digits[] = "0123456789";

/* Returns where the number ends, or NULL if there is none in range. */
static const char *scan_integer(const char *text, uint64_t least, uint64_t most, uint64_t *out)
{
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    return strspn(text, digits) > 0 && errno == 0 && *out >= least && *out <= most ? end : NULL;
}

static bool read_integer(const char *text, uint64_t least, uint64_t most, uint64_t *out)
{
    const char *end = scan_integer(text, least, most, out);
    return end && *end == '\0';
}

static bool read_text(const char *text, void *target)
{
    *(const char **)target = text;
    return true;
}

static bool read_repeated_text(const char *text, void *target)
{
    text_list *list = target;
    if (list->count == MAX_REPEATED_FLAGS)
        return false;
    list->items[list->count++] = text;
    return true;
}

static bool read_count(const char *text, void *target)
{
    uint64_t value;
    bool ok = read_integer(text, 0, INT32_MAX, &value);
    *(uint32_t *)target = (uint32_t)value;
    return ok;
}

static bool read_positive(const char *text, void *target)
{
    return read_count(text, target) && *(uint32_t *)target > 0;
}

static bool read_optional_count(const char *text, void *target)
{
    optional_integer *out = target;
    return out->is_set = read_integer(text, 0, INT32_MAX, &out->value);
}

static bool read_seed(const char *text, void *target)
{
    optional_integer *out = target;
    return out->is_set = read_integer(text, 0, UINT64_MAX, &out->value);
}

/* As in coreutils: K and KiB are 1024 bytes, and KB is 1000. An unknown unit is 0. */
static double unit_bytes(const char *unit)
{
    static const char letters[] = "KMGTkmgt";
    if (*unit == '\0' || strcasecmp(unit, "B") == 0)
        return 1;
    const char *letter = strchr(letters, *unit);
    if (!letter)
        return 0;
    int power = (int)(letter - letters) % 4 + 1;
    if (unit[1] == '\0' || strcasecmp(unit + 1, "iB") == 0)
        return pow(1024, power);
    return strcasecmp(unit + 1, "B") == 0 ? pow(1000, power) : 0;
}

static bool read_size(const char *text, void *target)
{
    char *unit;
    double number = strtod(text, &unit);
    if (unit != text + strspn(text, "0123456789."))
        return false;
    double bytes = number * unit_bytes(unit);
    if (!(bytes >= 1 && bytes < 0x1p62))
        return false;
    *(uint64_t *)target = (uint64_t)bytes;
    return true;
}

static bool read_real(const char *text, void *target)
{
    optional_real *out = target;
    char *end;
    out->value = strtof(text, &end);
    return out->is_set = end > text && *end == '\0' && isfinite(out->value) && out->value >= 0;
}

static bool read_positive_real(const char *text, void *target)
{
    return read_real(text, target) && ((optional_real *)target)->value > 0;
}

static bool read_fraction(const char *text, void *target)
{
    return read_real(text, target) && ((optional_real *)target)->value <= 1;
}

static bool read_list(const char *text, uint64_t least, integer_list *list)
{
    free(list->items);
    *list = (integer_list){calloc(strlen(text) / 2 + 1, sizeof *list->items), 0};
    for (uint64_t value; list->items; text++) {
        text = scan_integer(text + strspn(text, " "), least, INT32_MAX, &value);
        if (!text)
            return false;
        list->items[list->count++] = (uint32_t)value;
        if (*text != ',')
            return *text == '\0';
    }
    return false;
}

static bool read_count_list(const char *text, void *target)
{
    return read_list(text, 0, target);
}

static bool read_positive_list(const char *text, void *target)
{
    return read_list(text, 1, target);
}

const value_kind text_value = {read_text, "some text"};
const value_kind repeated_text_value = {read_repeated_text, "some text, given at most 16 times"};
const value_kind count_value = {read_count, "a whole number from 0 to 2147483647"};
const value_kind positive_value = {read_positive, "a whole number from 1 to 2147483647"};
const value_kind optional_count_value = {read_optional_count, "a whole number from 0 to 2147483647"};
const value_kind seed_value = {read_seed, "a whole number from 0 to 2^64 - 1"};
const value_kind size_value = {read_size, "a size above 0, such as 1000000, 512M or 20GiB"};
const value_kind real_value = {read_real, "a number, 0 or more"};
const value_kind positive_real_value = {read_positive_real, "a number above 0"};
const value_kind fraction_value = {read_fraction, "a number from 0 to 1"};
const value_kind count_list_value = {read_count_list, "whole numbers with commas between, such as 1,2,3"};
const value_kind positive_list_value = {read_positive_list, "numbers above 0 with commas between, such as 1,8"};
