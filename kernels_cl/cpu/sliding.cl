// Windows that keep channels apart: depthwise convolution, and pooling by maximum or average.
//
// A task takes some lines of the output. A tile is PIXELS neighbours on a line by one vector of
// channels; unrolled, taps that read the same input pixel share its load. Padding is read from
// `outside`, which holds what leaves a result unchanged.

#include "cpu/window.cl"

#if DEPTHWISE
#define COMBINE(sum, x, tap) fma(x, VECTOR(vload)(0, weights + (tap) * CHANNELS + channel), sum)
#elif MAXIMUM
#define COMBINE(sum, x, tap) maximum(sum, x)
#else
#define COMBINE(sum, x, tap) (sum + x)
#endif

// Bytes are centred and summed as floats.
#if INTEGERS
#define CENTRED(pixel) (VECTOR(convert_float)(VECTOR(vload)(0, pixel)) - (float)DATA_ZERO(0))
#define ELEMENT(pixel, is_inside) (CENTRED(is_inside ? pixel : input) * (is_inside ? 1.0f : 0.0f))
#define RESULT VECTOR(convert_int)
#else
#define ELEMENT(pixel, is_inside) VECTOR(vload)(0, is_inside ? pixel : outside)
#define RESULT
#endif

#if FEW_TAPS
#define UNROLL_TAPS UNROLL
#else
#define UNROLL_TAPS ROLLED
#endif

INLINE void slide_tile(PARAMETERS, Pixel first, long channel) {
    floatv sums[PIXELS];
    UNROLL for (int p = 0; p < PIXELS; p++) sums[p] = outside[0];
    ROLLED for (int line = 0; line < TAPS_Z * TAPS_Y; line++) {
        long z = SOURCE(first.z, line / TAPS_Y, Z), y = SOURCE(first.y, line % TAPS_Y, Y);
        if (!INSIDE(z, IN_Z) || !INSIDE(y, IN_Y)) continue;
        long start = INPUT_PIXEL(PIXEL_INDEX(first.image, z, y, 0, IN)) + channel;
        // Fetch the next tile's part of the lines that no earlier window has met.
        if (line % TAPS_Y >= TAPS_Y - STRIDE_Y)
            for (int p = 0; p < PIXELS * STRIDE_X; p++)
                PREFETCH(input + start + (SOURCE(first.x + PIXELS, 0, X) + p) * PIXEL_PITCH);
        UNROLL_TAPS for (int tap = 0; tap < TAPS_X; tap++)
            UNROLL for (int p = 0; p < PIXELS; p++) {
                long x = SOURCE(first.x, 0, X) + (p * STRIDE_X + tap * DILATION_X);
                const global INPUT_STORED *pixel = input + start + x * PIXEL_PITCH;
                floatv element = ELEMENT(pixel, INSIDE(x, IN_X));
                sums[p] = COMBINE(sums[p], element, line * TAPS_X + tap);
            }
    }
    floatv kept[PIXELS];
    UNROLL for (int p = 0; p < PIXELS; p++) kept[p] = sums[p];
    for (int p = 0; p < PIXELS && (OUT_X % PIXELS == 0 || first.x + p < OUT_X); p++) {
#if AVERAGE
        kept[p] *= 1.0f / (COUNTED(first.z, Z) * COUNTED(first.y, Y) * COUNTED(first.x + p, X));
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
