// The gradient of a pool: each input pixel gathers from the windows that cover it.

#include "cpu/finish.cl"
#include "cpu/window.cl"

// Loop over the windows `at` whose tap `tap` meets input position `position` along AXIS.
#define EACH_COVERING(at, tap, position, AXIS)                                              \
    for (long tap = 0, reach = (position) + PAD_##AXIS, at; tap < TAPS_##AXIS && reach >= 0; \
         tap++, reach -= DILATION_##AXIS)                                                   \
        if (reach % STRIDE_##AXIS == 0 && (at = reach / STRIDE_##AXIS) < OUT_##AXIS)

INLINE floatv gathered(PARAMETERS, Pixel pixel, long channel, int lanes) {
    floatv sum = 0.0f, total = 0.0f;
    int terms = 0;
    EACH_COVERING(z, tap_z, pixel.z, Z)
    EACH_COVERING(y, tap_y, pixel.y, Y)
    EACH_COVERING(x, tap_x, pixel.x, X) {
        long window = PIXEL_INDEX(pixel.image, z, y, x, OUT);
        floatv share = load_lanes(delta + INPUT_PIXEL(window) + channel, 1, lanes);
#if MAXIMUM
        floatv winner = load_lanes(winners + window * CHANNELS + channel, 1, lanes);
        sum += winner == (float)((tap_z * TAPS_Y + tap_y) * TAPS_X + tap_x) ? share : 0.0f;
#else
        sum += share / (float)(COUNTED(z, Z) * COUNTED(y, Y) * COUNTED(x, X));
#endif
        if (LONG_SUM && ends_run(&terms, 1)) CARRY(floatv, total, sum);
    }
    return LONG_SUM ? total + sum : sum;
}

kernel TASK void pool_gradient(PARAMETERS) {
    EACH_OF_SHARE(index, IMAGES * IN_Z * IN_Y * IN_X) {
        Pixel pixel = pixel_at(index, IN_Z, IN_Y, IN_X);
        EACH_WHOLE_VECTOR_OF(CHANNELS, {
            finish_lanes(ARGUMENTS, gathered(ARGUMENTS, pixel, start, lanes), index, start, lanes);
        });
    }
}
