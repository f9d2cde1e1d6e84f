// LayerNorm and RMSNorm of rows. The scale and the bias are part of the epilogue.
//
// A row comes from memory once and is then in the cache, so the variance can be taken about the
// true mean, which loses nothing to cancellation.

#include "cpu/finish.cl"

INLINE floatv squared_deviation(const global float *source, int lanes, floatv mean) {
    floatv deviation = keep_lanes(load_lanes(source, 1, lanes) - mean, lanes, 0.0f);
    return deviation * deviation;
}

kernel TASK void normalize_rows(PARAMETERS) {
    EACH_OF_SHARE(row, ROW_COUNT) {
        const global float *source = input + row * LENGTH;
        floatv mean = 0.0f, variance = 0.0f;
#if CENTRED
        SUM_OVER_VECTORS(mean, LENGTH, load_lanes(source + start, 1, lanes));
        mean /= (float)LENGTH;
#endif
        SUM_OVER_VECTORS(variance, LENGTH, squared_deviation(source + start, lanes, mean));
        float factor = 1.0f / sqrt(variance.s0 / (float)LENGTH + EPSILON);
        EACH_WHOLE_VECTOR_OF(LENGTH, {
            floatv normalized = (load_lanes(source + start, 1, lanes) - mean) * factor;
            finish_lanes(ARGUMENTS, normalized, row, start, lanes);
        });
    }
}
