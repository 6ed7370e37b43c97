#include "text/tokenizer/dialect.h"

#include <string.h>

#include "base/checked.h"

/* Spelled out, because PCRE2's \s also takes U+180E. */
#define SPACES "\\t-\\r \\x{85}\\x{a0}\\x{1680}\\x{2000}-\\x{200a}\\x{2028}\\x{2029}\\x{202f}\\x{205f}\\x{3000}"
#define NOT_SPACES                                                                                                     \
    "\\x{0}-\\x{8}\\x{e}-\\x{1f}!-\\x{84}\\x{86}-\\x{9f}\\x{a1}-\\x{167f}\\x{1681}-\\x{1fff}\\x{200b}-\\x{2027}"       \
    "\\x{202a}-\\x{202e}\\x{2030}-\\x{205e}\\x{2060}-\\x{2fff}\\x{3001}-\\x{10ffff}"

#define HEX_DIGITS "0123456789abcdefABCDEF"

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_among(char c, const char *set)
{
    return c != '\0' && strchr(set, c);
}

/* Each of the next three returns the bytes of a construct that both engines read alike, or 0. */

static size_t measure_escape(const char *at)
{
    if (is_among(at[1], "pP")) {
        /* General categories only: for a script's name, PCRE2 takes in its extensions too. */
        bool category = at[2] == '{' && is_among(at[3], "CLMNPSZ");
        return !category ? 0 : at[4] == '}' ? 5 : at[4] >= 'a' && at[4] <= 'z' && at[5] == '}' ? 6 : 0;
    }
    if (at[1] == 'x' && at[2] == '{') {
        size_t digits = strspn(at + 3, HEX_DIGITS);
        return at[3 + digits] == '}' ? 4 + digits : 0;
    }
    if (at[1] == 'x')
        return is_among(at[2], "01234567") && is_among(at[3], HEX_DIGITS) ? 4 : 0;
    return is_among(at[1], "dDrntfaeAzZ !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~\r\n\t") ? 2 : 0;
}

static size_t measure_group(const char *at)
{
    static const char *const openers[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    for (size_t i = 0; i < COUNT_OF(openers); i++)
        if (starts_with(at, openers[i]))
            return strlen(openers[i]);
    return is_among(at[1], "?*") ? 0 : 1;
}

/* To Oniguruma {,n} is a count, {n,m}+ repeats a count, and {n}? makes one optional. */
static size_t measure_count(const char *at)
{
    size_t close = 1 + strspn(at + 1, "0123456789,");
    if (at[close] != '}')
        return 1;
    bool exact = !memchr(at, ',', close);
    return at[1] == ',' || at[close + 1] == '+' || (exact && at[close + 1] == '?') ? 0 : close + 1;
}

static size_t measure_plain(const char *at, bool *in_class)
{
    if (*at == '\\')
        return measure_escape(at);
    if (*in_class) {
        *in_class = *at != ']';
        return *at == '[' || starts_with(at, "&&") ? 0 : 1;
    }
    if (*at == '[') {
        *in_class = true;
        size_t length = 1U + (at[1] == '^');
        return at[length] == ']' ? 0 : length;
    }
    return *at == '(' ? measure_group(at) : *at == '{' ? measure_count(at) : 1;
}

/* The slice ends at a NUL, which is what stops each look ahead. */
furl_status dialect_translate(slice regex, buffer *out, furl_error *error)
{
    bool in_class = false;
    bool kept = buffer_append_text(out, "");
    for (size_t offset = 0, length; kept && offset < regex.length; offset += length) {
        const char *at = regex.data + offset;
        if (starts_with(at, "\\s") || starts_with(at, "\\S")) {
            length = 2;
            kept = buffer_printf(out, in_class ? "%s" : "[%s]", at[1] == 's' ? SPACES : NOT_SPACES);
        } else if (starts_with(at, "\\u") && strspn(at + 2, HEX_DIGITS) >= 4) {
            length = 6;
            kept = buffer_printf(out, "\\x{%.4s}", at + 2);
        } else {
            length = measure_plain(at, &in_class);
            if (length == 0)
                return fail(error, FURL_UNSUPPORTED, "a Regex has syntax that bitfurl cannot run exactly, at `%.*s`",
                            (int)valid_prefix_bytes((slice){at, min_size(regex.length - offset, 16)}), at);
            kept = buffer_append(out, at, length);
        }
    }
    return kept ? FURL_OK : fail_memory(error, "a regular expression");
}
