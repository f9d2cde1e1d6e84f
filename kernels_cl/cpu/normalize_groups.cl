// Group normalisation from the moments that channel_moments.cl left. The scale and the bias are
// part of the epilogue.

#include "cpu/finish.cl"
#include "cpu/window.cl"

// Give each channel of an image its group's mean, and one over its standard deviation.
INLINE void combine_groups(PARAMETERS, long image, float *centres, float *factors) {
    const global float *mean = means + image * CHANNELS, *variance = variances + image * CHANNELS;
    ROLLED for (long first = 0; first < CHANNELS; first += GROUP_SIZE) {
        float centre = 0.0f, means_part = 0.0f, spread = 0.0f, spread_part = 0.0f;
        for (long c = first; c < first + GROUP_SIZE; c++)
            ADD_TO_ROW_SUM(float, centre, means_part, c, mean[c]);
        centre = (centre + means_part) / GROUP_SIZE;
        for (long c = first; c < first + GROUP_SIZE; c++) {
            float offset = mean[c] - centre;
            ADD_TO_ROW_SUM(float, spread, spread_part, c, variance[c] + offset * offset);
        }
        spread += spread_part;
        for (long c = first; c < first + GROUP_SIZE; c++) {
            centres[c] = centre;
            factors[c] = 1.0f / sqrt(spread / GROUP_SIZE + EPSILON);
        }
    }
}

kernel TASK void normalize_groups(PARAMETERS) {
    float centres[CHANNELS + WIDTH], factors[CHANNELS + WIDTH];
    long image = -1;
    EACH_OF_SHARE(pixel, IMAGES * PIXELS) {
        if (pixel >= (image + 1) * PIXELS) {
            image = pixel / PIXELS;
            combine_groups(ARGUMENTS, image, centres, factors);
        }
        EACH_WHOLE_VECTOR_OF(CHANNELS, {
            floatv x = load_lanes(input + INPUT_PIXEL(pixel) + start, 1, lanes);
            x = (x - VECTOR(vload)(0, centres + start)) * VECTOR(vload)(0, factors + start);
            finish_lanes(ARGUMENTS, x, pixel, start, lanes);
        });
    }
}
