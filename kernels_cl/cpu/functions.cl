// exp, erf and tanh on whole vectors, inlined, within 4e-7 of the true value, relatively.
//
// They need no fast-math flag, and treat infinities and NaN as the built-in functions do. The
// coefficients are minimax fits of the relative error on the interval that each comment gives.

#include "cpu/vector.cl"

// Written with comparisons so that NaN passes through.
INLINE floatv bounded(floatv x, float low, float high) {
    x = x < low ? (floatv)(low) : x;
    return x > high ? (floatv)(high) : x;
}

#define HORNER(sum, x, coefficient) sum = fma(sum, x, (floatv)(coefficient))

// e^x as the result times 2^power, for |x| < 200.
INLINE floatv exp_parts(floatv x, intv *power) {
    // Adding 1.5 * 2^23 rounds to an integer, which is left in the low bits.
    const float rounder = 12582912.0f;
    floatv shifted = fma(x, (floatv)(M_LOG2E_F), (floatv)(rounder));
    floatv whole = shifted - rounder;
    *power = VECTOR(as_int)(shifted) - as_int(rounder);
    // ln 2 comes in two pieces, of which the first multiplies exactly.
    floatv rest = fma(whole, (floatv)(-0.693359375f), x);
    rest = fma(whole, (floatv)(2.12194440e-4f), rest);
    floatv sum = 1.38146127e-3f;  // |rest| <= ln(2) / 2
    HORNER(sum, rest, 8.36871023e-3f);
    HORNER(sum, rest, 4.16683874e-2f);
    HORNER(sum, rest, 1.66665207e-1f);
    HORNER(sum, rest, 4.99999935e-1f);
    HORNER(sum, rest, 1.0f);
    HORNER(sum, rest, 1.0f);
    return sum;
}

INLINE floatv power_of_two(intv power) { return VECTOR(as_float)((power + 127) << 23); }

INLINE floatv vector_exp(floatv x) {
    intv power;
    floatv fraction = exp_parts(bounded(x, -104.0f, 89.0f), &power);
    // Two factors reach both infinity and the subnormal numbers.
    return fraction * power_of_two(power >> 1) * power_of_two(power - (power >> 1));
}

// 1 + e^-x, by which Sigmoid and Silu divide. One factor will do: 2^128 comes out as infinity.
INLINE floatv sigmoid_divisor(floatv x) {
    intv power;
    floatv fraction = exp_parts(bounded(-x, -87.0f, 88.8f), &power);
    return fma(fraction, power_of_two(power), (floatv)(1.0f));
}

// e^x for x <= 0, as softmax needs it. Results below 2e-35 become zero: subnormal numbers,
// which masked scores would soon give, are many times slower on some processors.
INLINE floatv exp_of_negative(floatv x) {
    intv power;
    intv vanishes = x < -80.0f;
    floatv fraction = exp_parts(vanishes ? (floatv)(0.0f) : x, &power);
    return vanishes ? (floatv)(0.0f) : fraction * power_of_two(power);
}

// e^(x * scale) for x <= 0 < scale, in fewer steps. Results vanish as above. The error of the
// exponent grows with it, so this suits weights that are added to one of 1.
INLINE floatv softmax_weight(floatv x, float scale) {
    const float factor = scale * M_LOG2E_F, rounder = 12582912.0f + 127.0f;
    floatv shifted = fma(x, (floatv)(factor), (floatv)(rounder));
    floatv rest = fma(x, (floatv)(factor), rounder - shifted);
    floatv sum = 1.32647272e-3f;  // |rest| <= 1 / 2
    HORNER(sum, rest, 9.67151281e-3f);
    HORNER(sum, rest, 5.55073374e-2f);
    HORNER(sum, rest, 2.40222421e-1f);
    HORNER(sum, rest, 6.93146978e-1f);
    HORNER(sum, rest, 1.0f);
    floatv weight = sum * VECTOR(as_float)(VECTOR(as_int)(shifted) << 23);
    return x < -80.0f / scale ? (floatv)(0.0f) : weight;
}

// What an online softmax subtracts. While every score so far is masked, there is no maximum.
INLINE floatv softmax_shift(floatv largest) {
    return largest == -INFINITY ? (floatv)(0.0f) : largest;
}

// `value`, an odd function of x, set to exactly 1 or -1 from `limit` on.
INLINE floatv saturated(floatv value, floatv x, float limit) {
    value = x >= limit ? (floatv)(1.0f) : bounded(value, -1.0f, 1.0f);
    return x <= -limit ? (floatv)(-1.0f) : value;
}

INLINE floatv vector_erf(floatv x) {
    floatv square = x * x;
    floatv above = 2.06646898e-6f, below = 3.82700180e-5f;  // |x| <= 3.9
    HORNER(above, square, 2.85062993e-4f);
    HORNER(above, square, 3.73837732e-3f);
    HORNER(above, square, 5.26681794e-2f);
    HORNER(above, square, 1.89667540e-1f);
    HORNER(above, square, 1.12837915f);
    HORNER(below, square, 1.15738392e-3f);
    HORNER(below, square, 1.49143395e-2f);
    HORNER(below, square, 1.13819256e-1f);
    HORNER(below, square, 5.01421263e-1f);
    HORNER(below, square, 1.0f);
    return saturated(x * above / below, x, 3.9f);
}

INLINE floatv vector_tanh(floatv x) {
    floatv square = x * x;
    floatv above = 1.33546887e-8f, below = 7.77657013e-7f;  // |x| <= 9
    HORNER(above, square, 2.06091043e-5f);
    HORNER(above, square, 3.49558956e-3f);
    HORNER(above, square, 1.33810269e-1f);
    HORNER(above, square, 1.0f);
    HORNER(below, square, 3.28563709e-4f);
    HORNER(below, square, 2.58769877e-2f);
    HORNER(below, square, 4.67143425e-1f);
    HORNER(below, square, 1.0f);
    return saturated(x * above / below, x, 9.0f);
}
