#include <math.h>

#include "base/bf16.h"
#include "support/test.h"

static uint16_t round_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return bf16_from_float(value);
}

static void every_number_rounds_to_the_nearest_with_ties_to_even(void **state)
{
    (void)state;
    assert_close(bf16_to_float(0xc049), -3.140625, 0);
    for (uint32_t pattern = 0; pattern < 65536; pattern++) {
        if (!isfinite(bf16_to_float((uint16_t)pattern)))
            continue;
        assert_int_equal(bf16_from_float(bf16_to_float((uint16_t)pattern)), pattern);
        assert_int_equal(round_bits(pattern << 16 | 0x7fff), pattern);
        assert_int_equal(round_bits(pattern << 16 | 0x8000), pattern + pattern % 2);
        assert_int_equal(round_bits(pattern << 16 | 0x8001), pattern + 1);
    }
}

static void infinities_and_nans_stay_so(void **state)
{
    (void)state;
    assert_int_equal(bf16_from_float(-INFINITY), 0xff80);
    assert_true(isnan(bf16_to_float(round_bits(0x7f800001))));
    assert_true(isnan(bf16_to_float(round_bits(0xffffffff))));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_number_rounds_to_the_nearest_with_ties_to_even),
        cmocka_unit_test(infinities_and_nans_stay_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
