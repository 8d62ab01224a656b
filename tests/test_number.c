/* Conversions between element types, against the formats' definitions. */
#include "core/number.h"
#include "support/testing.h"

#include <float.h>
#include <math.h>

typedef struct {
    u32 type;
    int fraction_bits, bias;
    u16 infinity;
} format;

static const format formats[] = {{KILN_F16, 10, 15, 0x7c00}, {KILN_BF16, 7, 127, 0x7f80}};

/* Infinity's pattern reads as the next power of two, which is where rounding places it. */
static double defined_value(const format *f, u32 bits) {
    u32 one = 1u << f->fraction_bits, exponent = bits / one, fraction = bits % one;
    return ldexp(exponent ? one + fraction : fraction, (exponent ? (int)exponent : 1) - f->bias - f->fraction_bits);
}

static u16 stored(const format *f, double value) {
    u16 bits;
    number_store(f->type, &bits, 0, value);
    return bits;
}

static double loaded(const format *f, u32 bits) { return number_load(f->type, &(u16){(u16)bits}, 0); }

static void every_16_bit_pattern_loads_and_stores_exactly(void **state) {
    (void)state;
    for (const format *f = formats; f < formats + COUNT(formats); f++)
        for (u32 bits = 0; bits <= 0xffff; bits++) {
            u32 magnitude = bits & 0x7fff;
            double value = loaded(f, bits);
            if (magnitude > f->infinity) {
                assert_true(isnan(value) && isnan(loaded(f, stored(f, value))));
                continue;
            }
            assert_true(fabs(value) == (magnitude == f->infinity ? INFINITY : defined_value(f, magnitude)));
            assert_int_equal(!!signbit(value), bits >> 15);
            assert_int_equal(stored(f, value), bits);
        }
}

static void every_midpoint_goes_to_even_and_its_neighbours_to_nearest(void **state) {
    (void)state;
    for (const format *f = formats; f < formats + COUNT(formats); f++)
        for (u32 low = 0; low < f->infinity; low++) {
            double middle = (defined_value(f, low) + defined_value(f, low + 1)) / 2;
            assert_int_equal(stored(f, middle), low + low % 2);
            assert_int_equal(stored(f, -middle), 0x8000 + low + low % 2);
            assert_int_equal(stored(f, nextafterf((float)middle, 0)), low);
            assert_int_equal(stored(f, nextafterf((float)middle, INFINITY)), low + 1);
            /* These two become the midpoint itself if they are first rounded to f32. */
            assert_int_equal(stored(f, nextafter(middle, 0)), low);
            assert_int_equal(stored(f, nextafter(middle, INFINITY)), low + 1);
        }
}

static void extremes_overflow_vanish_or_stay_nan(void **state) {
    (void)state;
    for (const format *f = formats; f < formats + COUNT(formats); f++) {
        assert_int_equal(stored(f, FLT_MAX), f->infinity);
        assert_int_equal(stored(f, -DBL_MAX), 0x8000 + f->infinity);
        assert_int_equal(stored(f, -DBL_MIN), 0x8000);
    }
    static const u32 nans[] = {0x7f800001, 0x7fffffff, 0xff800001, 0xffffffff};
    for (int i = 0; i < COUNT(nans); i++) {
        assert_true(isnan(f16_to_f32(f16_from_f32(f32_from_bits(nans[i])))));
        assert_true(isnan(bf16_to_f32(bf16_from_f32(f32_from_bits(nans[i])))));
    }
}

static void integers_round_to_even_and_saturate(void **state) {
    (void)state;
    static const double cases[][3] = {/* the value, in i8, in i32 */
                                      {0.5, 0, 0},
                                      {1.5, 2, 2},
                                      {-2.5, -2, -2},
                                      {127.5, 127, 128},
                                      {-129, -128, -129},
                                      {1e10, 127, INT32_MAX},
                                      {-INFINITY, -128, INT32_MIN},
                                      {NAN, 0, 0}};
    for (int i = 0; i < COUNT(cases); i++) {
        i32 memory[2];
        number_store(KILN_I8, memory, 1, cases[i][0]);
        number_store(KILN_I32, memory, 1, cases[i][0]);
        assert_true(number_load(KILN_I8, memory, 1) == cases[i][1]);
        assert_true(number_load(KILN_I32, memory, 1) == cases[i][2]);
    }
}

static void types_have_names_and_other_numbers_do_not(void **state) {
    (void)state;
    assert_string_equal(kiln_type_name(KILN_BF16), "bf16");
    assert_null(kiln_type_name(0));
    assert_null(kiln_type_name((kiln_type)-1));
    assert_int_equal(type_bytes(1000), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_16_bit_pattern_loads_and_stores_exactly),
        cmocka_unit_test(every_midpoint_goes_to_even_and_its_neighbours_to_nearest),
        cmocka_unit_test(extremes_overflow_vanish_or_stay_nan),
        cmocka_unit_test(integers_round_to_even_and_saturate),
        cmocka_unit_test(types_have_names_and_other_numbers_do_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
