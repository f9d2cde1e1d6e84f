// Copy images of any layout to the channels-last form that a product wants to read.
//
// The copy has its padding written out, and each group's channels filled up to PITCH. Integers
// are widened and lose their zero point, or as QUADS stay bytes and become unsigned. A matrix is
// staged as images of one pixel.

#include "cpu/window.cl"

#if HAS_ZERO_POINT
#define ZERO(image) LOAD_ZERO_POINT(ZERO_POINT_OFFSET(image))
#else
#define ZERO(image) 0
#endif

#define STAGED(x, zero) (QUADS ? (x) + SIGN_SHIFT : (x) - (zero))

#if PLANES
// WIDTH pixels of a few planes, such as an image's colours.
INLINE void stage_planes(PARAMETERS, long from, global STAGED_STORED *target) {
#if QUADS
    VECTOR(uint) words = 0;
    UNROLL for (int c = 0; c < CHANNELS; c++) {
        intv bytes = VECTOR(convert_int)(LOADV_INPUT(from + c * STEP_CHANNEL)) + SIGN_SHIFT;
        words |= VECTOR(as_uint)(bytes) << 8 * c;
    }
    VECTOR(vstore)(words, 0, (global uint *)target);
#else
    floatv planes[CHANNELS];
    UNROLL for (int c = 0; c < CHANNELS; c++) planes[c] = LOADV_INPUT(from + c * STEP_CHANNEL);
    UNROLL for (int c = 0; c < CHANNELS; c++)
        VECTOR(vstore)(interleaved(planes, CHANNELS, c), c, target);
#endif
}
#endif

kernel TASK void stage(PARAMETERS) {
    EACH_OF_SHARE(line, IMAGES * OUT_Z * OUT_Y) {
        Pixel at = pixel_at(line, OUT_Z, OUT_Y, 1);
        long z = at.z - PAD_Z, y = at.y - PAD_Y;
        global STAGED_STORED *target = staged + line * OUT_X * GROUPS * PITCH;
        const int zero = ZERO(at.image);
        const STAGED_STORED padding = STAGED(zero, zero);
        // Negative padding crops.
        long first = clamp((long)PAD_X, 0L, (long)OUT_X);
        bool has_data = INSIDE(z, IN_Z) && INSIDE(y, IN_Y);
        long end = has_data ? clamp((long)PAD_X + IN_X, first, (long)OUT_X) : first;
        for (long i = 0; i < first * GROUPS * PITCH; i++) target[i] = padding;
        long x = first;
#if PLANES
        for (; x + WIDTH <= end; x += WIDTH)
            stage_planes(ARGUMENTS, IMAGE_OFFSET(at.image) + z * STEP_Z + y * STEP_Y + x - PAD_X,
                         target + x * PITCH);
#endif
        for (; x < end; x++)
            for (long group = 0; group < GROUPS; group++) {
                long from = IMAGE_OFFSET(at.image) + z * STEP_Z + y * STEP_Y +
                            (x - PAD_X) * STEP_X + group * CHANNELS * STEP_CHANNEL;
                global STAGED_STORED *run = target + (x * GROUPS + group) * PITCH;
                for (long c = 0; c < CHANNELS; c++)
                    run[c] = STAGED(LOAD_INPUT(from + c * STEP_CHANNEL), zero);
                for (long c = CHANNELS; c < PITCH; c++) run[c] = 0;
            }
        for (long i = end * GROUPS * PITCH; i < OUT_X * GROUPS * PITCH; i++) target[i] = padding;
    }
}
