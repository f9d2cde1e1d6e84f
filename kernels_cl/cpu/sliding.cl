// Windows that keep channels apart: convolution in small groups, and pooling by maximum or average.
//
// A task takes some lines of the output. A tile is PIXELS neighbours on a line by one vector of
// channels; unrolled, taps that read the same input pixel share its load. Padding is read from
// `outside`, which holds what leaves a result unchanged.
//
// CHANNELS are the output's. A vector of them holds whole groups of GROUP_FEATURES, each of which
// reads GROUP_CHANNELS of the input. Weights lie as [channel of the group][tap][CHANNELS].

#include "common/division.cl"
#include "cpu/window.cl"

// The input's channels that belong to the output's first `count`.
#define SOURCES_OF(count) ((count) / GROUP_FEATURES * GROUP_CHANNELS)

// The input's channels for one vector of the output. There may be nothing to read after them.
INLINE floatv load_groups(const global float *source) {
    if (GROUP_CHANNELS == GROUP_FEATURES) return VECTOR(vload)(0, source);
    floatv groups = 0.0f;
    UNROLL for (int i = 0; i < SOURCES_OF(WIDTH); i++)
        groups = LANE_NUMBERS == i ? (floatv)(source[i]) : groups;
    return groups;
}

// In each lane, channel `channel` of that lane's group.
INLINE floatv spread(floatv groups, int channel) {
    if (GROUP_FEATURES == 1) return groups;
    return shuffle(groups, VECTOR(as_uint)(SOURCES_OF(LANE_NUMBERS) + channel));
}

#if DEPTHWISE
#define COMBINE(sum, x, tap) fma(x, VECTOR(vload)(0, weights + (tap) * CHANNELS + channel), sum)
#elif MAXIMUM && INTEGERS
#define COMBINE(sum, x, tap) GREATER(sum, x)
#elif MAXIMUM
#define COMBINE(sum, x, tap) maximum(sum, x)
#else
#define COMBINE(sum, x, tap) (sum + x)
#endif

// Bytes are centred and combined as floats. Their padding is known here unless the zero point
// varies.
#if INTEGERS
#define CENTRED(pixel) (VECTOR(convert_float)(VECTOR(vload)(0, pixel)) - (float)DATA_ZERO(0))
#if KNOWN_PADDING
#define ELEMENT(pixel, is_inside) CENTRED(is_inside ? pixel : outside)
#else
#define ELEMENT(pixel, is_inside) (CENTRED(is_inside ? pixel : input) * (is_inside ? 1.0f : 0.0f))
#endif
#if MAXIMUM
#define RESULT(x) JOIN(convert_, INPUT_VECTOR)(JOIN(VECTOR(convert_int), _rte)(x))
#else
#define RESULT JOIN(VECTOR(convert_int), _rte)
#endif
#else
#define ELEMENT(pixel, is_inside) load_groups(is_inside ? pixel : outside)
#define RESULT
#endif

// In a transposed convolution the input's pixels are SPACING apart, with zeros between.
#define HAS_DATA(position, AXIS) \
    (INSIDE(position, IN_##AXIS * SPACING_##AXIS) && (position) % SPACING_##AXIS == 0)

#if FEW_TAPS
#define UNROLL_TAPS UNROLL
#else
#define UNROLL_TAPS ROLLED
#endif

INLINE void slide_tile(PARAMETERS, Pixel first, long channel) {
    floatv sums[PIXELS], totals[PIXELS];
    int terms = 0;
    UNROLL for (int p = 0; p < PIXELS; p++) sums[p] = totals[p] = MAXIMUM ? outside[0] : 0.0f;
    ROLLED for (int line = 0; line < TAPS_Z * TAPS_Y; line++) {
        long z = SOURCE(first.z, line / TAPS_Y, Z), y = SOURCE(first.y, line % TAPS_Y, Y);
        if (!HAS_DATA(z, Z) || !HAS_DATA(y, Y)) continue;
        long start = INPUT_PIXEL(PIXEL_INDEX(first.image, z / SPACING_Z, y / SPACING_Y, 0, IN)) +
                     SOURCES_OF(channel);
        // Fetch the next tile's part of the lines that no earlier window has met.
        if (SPACING_X == 1 && line % TAPS_Y >= TAPS_Y - STRIDE_Y)
            for (int p = 0; p < PIXELS * STRIDE_X; p++)
                PREFETCH(input + start + (SOURCE(first.x + PIXELS, 0, X) + p) * PIXEL_PITCH);
        UNROLL_TAPS for (int tap = 0; tap < TAPS_X; tap++) {
            UNROLL for (int p = 0; p < PIXELS; p++) {
                long x = SOURCE(first.x, 0, X) + (p * STRIDE_X + tap * DILATION_X);
                const global INPUT_STORED *pixel = input + start + x / SPACING_X * PIXEL_PITCH;
                floatv element = ELEMENT(pixel, HAS_DATA(x, X));
                UNROLL for (int c = 0; c < GROUP_CHANNELS; c++)
                    sums[p] = COMBINE(sums[p], spread(element, c), c * TAPS + line * TAPS_X + tap);
            }
            if (LONG_SUM && ends_run(&terms, GROUP_CHANNELS))
                UNROLL for (int p = 0; p < PIXELS; p++) CARRY(floatv, totals[p], sums[p]);
        }
    }
    floatv kept[PIXELS];
    UNROLL for (int p = 0; p < PIXELS; p++) kept[p] = LONG_SUM ? totals[p] + sums[p] : sums[p];
    for (int p = 0; p < PIXELS && (OUT_X % PIXELS == 0 || first.x + p < OUT_X); p++) {
#if AVERAGE
        float counted = COUNTED(first.z, Z) * COUNTED(first.y, Y) * COUNTED(first.x + p, X);
        kept[p] = JOIN(divide_, VECTOR(float))(kept[p], counted);
#endif
        long pixel = PIXEL_INDEX(first.image, first.z, first.y, first.x + p, OUT);
        FINISH(RESULT(kept[p]), pixel, channel);
    }
}

kernel TASK void sliding(PARAMETERS) {
    long tiles_x = CEIL_DIVIDE(OUT_X, PIXELS);
    EACH_OF_SHARE(tile, IMAGES * OUT_Z * OUT_Y * tiles_x) {
        Pixel first = pixel_at(tile, OUT_Z, OUT_Y, tiles_x);
        first.x *= PIXELS;
        EACH_WHOLE_VECTOR_OF(CHANNELS, slide_tile(ARGUMENTS, first, start));
    }
}
