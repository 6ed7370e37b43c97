/* What may follow `is`. */
#include "text/jinja/builtins.h"
#include "text/jinja/unicode.h"

#define KIND(name) (1 << VALUE_##name)

/* Jinja asks only for a length and for items by key, and Undefined claims both. */
#define SEQUENCE_KINDS (KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT) | KIND(UNDEFINED))

static value has_kind(run *r, const call *c)
{
    (void)r;
    return bool_value(c->variant & (1 << c->self.kind));
}

static value is_iterable(run *r, const call *c)
{
    (void)r;
    return bool_value(jinja_is_iterable(c->self));
}

static value is_bool(run *r, const call *c)
{
    (void)r;
    return bool_value(c->self.kind == VALUE_BOOL && c->self.integer == c->variant);
}

static value is_escaped(run *r, const call *c)
{
    (void)r;
    return bool_value(c->self.markup);
}

static value leaves_remainder(run *r, const call *c)
{
    value divisor = c->at[0].kind == VALUE_ABSENT ? int_value(2) : c->at[0];
    return bool_value(jinja_equal(r, jinja_calculate(r, ARITHMETIC_MODULO, c->self, divisor), int_value(c->variant)));
}

static value has_case(run *r, const call *c)
{
    return bool_value(jinja_has_case(r, jinja_to_string(r, c->self).text, (letter_case)c->variant));
}

static value compares(run *r, const call *c)
{
    return bool_value(jinja_compare(r, (comparison)c->variant, c->self, c->at[0]));
}

/* Whether equal values are one object is an accident of Python's, but for none, true and false. */
static value is_same(run *r, const call *c)
{
    bool alike = c->self.kind == c->at[0].kind && jinja_equal(r, c->self, c->at[0]);
    if (alike && c->self.kind != VALUE_NONE && c->self.kind != VALUE_BOOL)
        refuse(r, "'sameas' on two equal values of type %s", jinja_type_name(c->self));
    return bool_value(alike);
}

const builtin jinja_tests[] = {
    {"defined", has_kind, "", ~KIND(UNDEFINED)},
    {"undefined", has_kind, "", KIND(UNDEFINED)},
    {"none", has_kind, "", KIND(NONE)},
    {"boolean", has_kind, "", KIND(BOOL)},
    {"integer", has_kind, "", KIND(INT)},
    {"float", has_kind, "", KIND(FLOAT)},
    {"number", has_kind, "", KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"string", has_kind, "", KIND(STRING)},
    {"mapping", has_kind, "", KIND(DICT)},
    {"sequence", has_kind, "", SEQUENCE_KINDS},
    {"callable", has_kind, "", KIND(FUNCTION) | KIND(MACRO) | KIND(LOOP) | KIND(UNDEFINED)},
    {"iterable", is_iterable, "", 0},
    {"true", is_bool, "", true},
    {"false", is_bool, "", false},
    {"escaped", is_escaped, "", 0},
    {"even", leaves_remainder, "", 0},
    {"odd", leaves_remainder, "", 1},
    {"divisibleby", leaves_remainder, "num", 0},
    {"lower", has_case, "", CASE_LOWER},
    {"upper", has_case, "", CASE_UPPER},
    {"sameas", is_same, "other", 0},
    {"in", compares, "seq", COMPARE_IN},
    {"==", compares, "other", COMPARE_EQUAL},
    {"eq", compares, "other", COMPARE_EQUAL},
    {"equalto", compares, "other", COMPARE_EQUAL},
    {"!=", compares, "other", COMPARE_UNEQUAL},
    {"ne", compares, "other", COMPARE_UNEQUAL},
    {"<", compares, "other", COMPARE_LESS},
    {"lt", compares, "other", COMPARE_LESS},
    {"lessthan", compares, "other", COMPARE_LESS},
    {"<=", compares, "other", COMPARE_AT_MOST},
    {"le", compares, "other", COMPARE_AT_MOST},
    {">", compares, "other", COMPARE_GREATER},
    {"gt", compares, "other", COMPARE_GREATER},
    {"greaterthan", compares, "other", COMPARE_GREATER},
    {">=", compares, "other", COMPARE_AT_LEAST},
    {"ge", compares, "other", COMPARE_AT_LEAST},
    {0},
};
