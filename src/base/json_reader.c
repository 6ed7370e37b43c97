#include "base/json_reader.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/buffer.h"

enum { MOST_DEPTH = 2048, SMALL_DIGITS = 18, HIGH_HALF = 0xd800, LOW_HALF = 0xdc00, HALF_VALUES = 0x400 };

/* A function that fails returns NULL or false. Unless it has set `fault`, memory has run out. */
typedef struct {
    const char *at;
    const char *end;
    bool takes_infinity;
    buffer spelled; /* the names of the members that are being read, and then the latest string or number */
    const char *fault;
} reader;

static bool refuse(reader *self, const char *fault)
{
    self->fault = fault;
    return false;
}

/* The next byte, or 0 at the end. */
static uint8_t peek(const reader *self)
{
    return self->at < self->end ? (uint8_t)*self->at : 0;
}

static bool take(reader *self, char wanted)
{
    bool is_there = peek(self) == (uint8_t)wanted;
    self->at += is_there;
    return is_there;
}

static bool take_word(reader *self, const char *word)
{
    bool is_there = (size_t)(self->end - self->at) >= strlen(word) && memcmp(self->at, word, strlen(word)) == 0;
    self->at += is_there ? strlen(word) : 0;
    return is_there;
}

static void skip_space(reader *self)
{
    while (peek(self) == ' ' || peek(self) == '\n' || peek(self) == '\r' || peek(self) == '\t')
        self->at++;
}

static bool take_mark(reader *self, char wanted)
{
    skip_space(self);
    return take(self, wanted);
}

static bool read_code_unit(reader *self, int32_t *out)
{
    *out = 0;
    for (int i = 0; i < 4; i++, self->at++) {
        int digit = peek(self);
        if (!isxdigit(digit))
            return refuse(self, "\\u needs four hexadecimal digits");
        *out = *out * 16 + (digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10);
    }
    return true;
}

static bool read_code_point(reader *self, int32_t *out)
{
    if (!read_code_unit(self, out))
        return false;
    if (*out < HIGH_HALF || *out >= LOW_HALF + HALF_VALUES)
        return true;
    int32_t low;
    if (*out >= LOW_HALF || !take_word(self, "\\u") || !read_code_unit(self, &low) || low < LOW_HALF ||
        low >= LOW_HALF + HALF_VALUES)
        return refuse(self, "invalid Unicode: half of a surrogate pair");
    *out = 0x10000 + (*out - HIGH_HALF) * HALF_VALUES + (low - LOW_HALF);
    return true;
}

/* What follows a backslash. */
static bool read_escape(reader *self)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; letters[i]; i++)
        if (take(self, letters[i]))
            return buffer_append(&self->spelled, &meanings[i], 1);
    if (!take(self, 'u'))
        return refuse(self, "invalid escape");
    int32_t point;
    uint8_t bytes[4];
    return read_code_point(self, &point) &&
           buffer_append(&self->spelled, bytes, (size_t)utf8proc_encode_char(point, bytes));
}

/* Goes past the characters of a string that stand for themselves. */
static void skip_plain(reader *self)
{
    for (uint8_t next; (next = peek(self)) >= ' ' && next != '"' && next != '\\';) {
        int32_t point;
        ptrdiff_t bytes = next < 0x80 ? 1 : utf8proc_iterate((const uint8_t *)self->at, self->end - self->at, &point);
        if (bytes < 0)
            return;
        self->at += bytes;
    }
}

/* Appends what follows an opening quote to `spelled`. */
static bool read_text(reader *self)
{
    do {
        const char *start = self->at;
        skip_plain(self);
        if (!buffer_append(&self->spelled, start, (size_t)(self->at - start)))
            return false;
        if (take(self, '"'))
            return true;
        if (!take(self, '\\'))
            return refuse(self, peek(self) < ' ' ? "a control character in a string needs an escape" : "invalid UTF-8");
    } while (read_escape(self));
    return false;
}

static bool take_digits(reader *self)
{
    const char *start = self->at;
    while (isdigit(peek(self)))
        self->at++;
    return self->at > start || refuse(self, "a digit is expected");
}

static bool skip_number(reader *self)
{
    (void)take(self, '-');
    if ((!take(self, '0') && !take_digits(self)) || (take(self, '.') && !take_digits(self)))
        return false;
    if (!take(self, 'e') && !take(self, 'E'))
        return true;
    (void)(take(self, '+') || take(self, '-'));
    return take_digits(self);
}

static json_t *make_number(reader *self, const char *start, const char *text)
{
    char *end;
    errno = 0;
    long long integer = strtoll(text, &end, 10);
    if (*end == '\0' && errno == 0)
        return json_integer(integer);
    /* The program's own locale may have a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return NULL;
    double real = strtod_l(text, NULL, plain);
    freelocale(plain);
    if (isfinite(real))
        return json_real(real);
    self->at = start;
    (void)refuse(self, "the number is too large");
    return NULL;
}

/* A prompt may be thousands of such numbers, so they are read in one pass. It takes nothing but the whole of one. */
static bool take_small_integer(reader *self, json_int_t *out)
{
    const char *at = self->at;
    for (*out = 0; at < self->end && at - self->at < SMALL_DIGITS && *at >= '0' && *at <= '9'; at++)
        *out = *out * 10 + (*at - '0');
    if (at == self->at || *self->at == '0' || at == self->end || (*at != ',' && *at != ']' && *at != '}'))
        return false;
    self->at = at;
    return true;
}

static json_t *read_scalar(reader *self)
{
    const char *start = self->at;
    size_t kept = self->spelled.length;
    json_int_t small;
    if (take_small_integer(self, &small))
        return json_integer(small);
    if (take(self, '"'))
        return read_text(self) ? json_stringn_nocheck(self->spelled.data + kept, self->spelled.length - kept) : NULL;
    if (take_word(self, "true") || take_word(self, "false"))
        return json_boolean(*start == 't');
    if (take_word(self, "null"))
        return json_null();
    if (self->takes_infinity && (take_word(self, "Infinity") || take_word(self, "-Infinity")))
        return json_real(*start == '-' ? -1e308 : 1e308);
    bool is_number = peek(self) == '-' || isdigit(peek(self)) || refuse(self, "a value is expected");
    return is_number && skip_number(self) && buffer_append(&self->spelled, start, (size_t)(self->at - start))
               ? make_number(self, start, self->spelled.data + kept)
               : NULL;
}

static json_t *read_value(reader *self, int depth);

static bool read_member(reader *self, json_t *object, int depth)
{
    size_t name_at = self->spelled.length;
    if (!take_mark(self, '"'))
        return refuse(self, "a name in double quotes is expected");
    if (!read_text(self))
        return false;
    if (name_at + strlen(self->spelled.data + name_at) != self->spelled.length)
        return refuse(self, "a name may not hold a NUL");
    if (!take_mark(self, ':'))
        return refuse(self, "':' is expected");
    json_t *value = buffer_append(&self->spelled, "", 1) ? read_value(self, depth) : NULL;
    self->spelled.length = name_at;
    return value && json_object_set_new_nocheck(object, self->spelled.data + name_at, value) == 0;
}

/* What follows the opening bracket of an array or an object. */
static bool read_contents(reader *self, json_t *into, int depth)
{
    bool is_object = json_is_object(into);
    if (take_mark(self, is_object ? '}' : ']'))
        return true;
    do {
        if (is_object ? !read_member(self, into, depth) : json_array_append_new(into, read_value(self, depth)) != 0)
            return false;
    } while (take_mark(self, ','));
    return take(self, is_object ? '}' : ']') ||
           refuse(self, is_object ? "',' or '}' is expected" : "',' or ']' is expected");
}

static json_t *read_value(reader *self, int depth)
{
    skip_space(self);
    if (depth == MOST_DEPTH) {
        (void)refuse(self, "the depth of nesting is past the limit of 2048");
        return NULL;
    }
    if (!take(self, '{') && !take(self, '[')) {
        size_t kept = self->spelled.length;
        json_t *scalar = read_scalar(self);
        self->spelled.length = kept;
        return scalar;
    }
    json_t *container = self->at[-1] == '{' ? json_object() : json_array();
    if (container && read_contents(self, container, depth + 1))
        return container;
    json_decref(container);
    return NULL;
}

static furl_status describe_fault(const reader *self, const char *text, const char *name, furl_error *error)
{
    size_t line = 1;
    size_t column = 1;
    for (; text < self->at; text++) {
        line += *text == '\n';
        column = *text == '\n' ? 1 : column + ((*text & 0xc0) != 0x80);
    }
    return fail(error, FURL_BAD_FILE, "%s is not valid JSON: line %zu, column %zu: %s", name, line, column,
                self->at == self->end ? "the text ends too soon" : self->fault);
}

furl_status json_reader_run(const char *text, size_t length, const char *name, bool takes_infinity, json_t **out,
                            furl_error *error)
{
    reader self = {.at = text, .end = text + length, .takes_infinity = takes_infinity};
    *out = read_value(&self, 0);
    buffer_free(&self.spelled);
    if (!*out)
        return self.fault ? describe_fault(&self, text, name, error) : fail_memory(error, name);
    skip_space(&self);
    if (self.at == self.end)
        return FURL_OK;
    json_decref(*out);
    *out = NULL;
    (void)refuse(&self, "there is more after the value");
    return describe_fault(&self, text, name, error);
}
