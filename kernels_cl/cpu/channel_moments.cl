// The mean of each channel of each image, and the variance about that mean.

#include "cpu/window.cl"

// The mean over an image of the channels from `channel` on, less `centre`, and squared if asked.
INLINE floatv mean_about(PARAMETERS, long image, long channel, floatv centre, bool squared) {
    const global float *source = input + INPUT_PIXEL(image * PIXELS) + channel;
    int lanes = LANES(channel, CHANNELS);
    floatv total = 0.0f, part = 0.0f;
    for (long pixel = 0; pixel < PIXELS; pixel++) {
        floatv x = load_lanes(source + pixel * PIXEL_PITCH, 1, lanes) - centre;
        ADD_TO_ROW_SUM(floatv, total, part, pixel, squared ? x * x : x);
    }
    return (total + part) / (float)PIXELS;
}

kernel TASK void channel_moments(PARAMETERS) {
    long vectors = CEIL_DIVIDE(CHANNELS, WIDTH);
    EACH_OF_SHARE(task, IMAGES * vectors) {
        long image = task / vectors, channel = task % vectors * WIDTH;
        floatv mean = mean_about(ARGUMENTS, image, channel, 0.0f, false);
        floatv variance = mean_about(ARGUMENTS, image, channel, mean, true);
        store_lanes(mean, means + image * CHANNELS + channel, 1, LANES(channel, CHANNELS));
        store_lanes(variance, variances + image * CHANNELS + channel, 1, LANES(channel, CHANNELS));
    }
}
