// Resizing images, a vector of channels at a time.
//
// For each output position along each axis, tables give TAPS input positions and their weights.

#include "cpu/finish.cl"
#include "cpu/window.cl"

kernel TASK void resize(PARAMETERS) {
    EACH_OF_SHARE(index, IMAGES * OUT_Z * OUT_Y * OUT_X) {
        Pixel at = pixel_at(index, OUT_Z, OUT_Y, OUT_X);
        const global float *pixels[TAPS];
        float weights[TAPS];
        UNROLL for (int tap = 0; tap < TAPS; tap++) {
            long z = at.z * TAPS_Z + tap / (TAPS_Y * TAPS_X);
            long y = at.y * TAPS_Y + tap / TAPS_X % TAPS_Y, x = at.x * TAPS_X + tap % TAPS_X;
            long pixel = PIXEL_INDEX(at.image, places_z[z], places_y[y], places_x[x], IN);
            pixels[tap] = input + INPUT_PIXEL(pixel);
            weights[tap] = weights_z[z] * weights_y[y] * weights_x[x];
        }
        EACH_WHOLE_VECTOR_OF(CHANNELS, {
            floatv sum = weights[0] * load_lanes(pixels[0] + start, 1, lanes);
            for (int tap = 1; tap < TAPS; tap++)
                sum += weights[tap] * load_lanes(pixels[tap] + start, 1, lanes);
            finish_lanes(ARGUMENTS, sum, index, start, lanes);
        });
    }
}
