// Staging a row of a projection's input: as f32, normalized, and with zeros up to a whole block.
// With INT8 it is then quantized where it lies, in groups of GROUP elements.

#include "cpu/vector.cl"

#define PADDED (BLOCKS * BLOCK_SIZE)

#if INT8
// A group is its bytes, then their scale, then their sum in the form that the tiles start from.
#define GROUP_WORDS (GROUP / 4 + 2)

// Adding this to a small float rounds it, and leaves the integer in the low bits.
#define ROUNDER 12582912.0f
#define LEAST_PEAK 0x03800000  // the bits of a float whose reciprocal, times 127, is still finite

// One mask takes the same field from each byte of a word of levels. The bytes that those levels
// multiply are put side by side.
INLINE char16 in_order_of_fields(char16 q) {
    return BITS == 8 ? q : BITS == 4 ? q.s024613578ace9bdf : q.s048c159d26ae37bf;
}

#define FOLD(combine, x, x8, x4, x2) \
    (x8 = combine(x.lo, x.hi), x4 = combine(x8.lo, x8.hi), x2 = combine(x4.lo, x4.hi), \
     combine(x2.lo, x2.hi))
#define PLUS(a, b) ((a) + (b))

INLINE void quantize_group(const global float *source, global float *target) {
    float16 parts[GROUP / 16];
    int16 sizes = LEAST_PEAK, sums = 0;
    int8 eight;
    int4 four;
    int2 two;
    UNROLL for (int i = 0; i < GROUP / 16; i++) {
        parts[i] = vload16(i, source);
        // As integers, magnitudes keep their order, and a NaN wins and so reaches the scale.
        sizes = max(sizes, as_int16(parts[i]) & 0x7fffffff);
    }
    const float peak = as_float(FOLD(max, sizes, eight, four, two)), inverse = 127.0f / peak;
    UNROLL for (int i = 0; i < GROUP / 16; i++) {
        const int16 levels = as_int16(parts[i] * inverse + ROUNDER) - as_int(ROUNDER);
        vstore4(as_float4(in_order_of_fields(convert_char16(levels))), i, target);
        sums += levels;
    }
    const int sum = FOLD(PLUS, sums, eight, four, two);
    target[GROUP / 4] = peak * (1.0f / 127.0f);
    target[GROUP / 4 + 1] = HAS_ZEROS ? (float)sum : as_float(-sum * (1 << (BITS - 1)));
}
#endif

#if NORM
INLINE floatv squared(floatv x) { return x * x; }

INLINE void normalize_row(PARAMETERS, global float *row) {
    floatv mean = 0.0f, variance;
#if CENTRED
    SUM_OVER_VECTORS(mean, K, load_lanes(row + start, 1, lanes));
    mean /= (float)K;
#endif
#define DEVIATION keep_lanes(load_lanes(row + start, 1, lanes) - mean, lanes, 0.0f)
    SUM_OVER_VECTORS(variance, K, squared(DEVIATION));
    const float factor = 1.0f / sqrt(variance.s0 / (float)K + EPSILON);
#if HAS_SHIFT
#define NORMALIZED \
    DEVIATION * factor * load_lanes(gain + start, 1, lanes) + load_lanes(shift + start, 1, lanes)
#else
#define NORMALIZED DEVIATION * factor * load_lanes(gain + start, 1, lanes)
#endif
    EACH_VECTOR_OF(K, store_lanes(NORMALIZED, row + start, 1, lanes));
}
#endif

INLINE void stage_row(PARAMETERS, long index, global float *row) {
    const long source = INPUT_ROW(index);
    for (int k = 0; k + WIDTH <= K; k += WIDTH) VECTOR(vstore)(LOADV_INPUT(source + k), 0, row + k);
    for (int k = K - K % WIDTH; k < K; k++) row[k] = LOAD_INPUT(source + k);
    for (int k = K; k < PADDED; k++) row[k] = 0.0f;
#if NORM
    normalize_row(ARGUMENTS, row);
#endif
#if INT8
    ROLLED for (int group = 0; group < PADDED / GROUP; group++)
        quantize_group(row + group * GROUP, row + group * GROUP_WORDS);
#endif
}
