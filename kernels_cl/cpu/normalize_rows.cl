// Layer and RMS normalisation of rows. The scale and the bias are part of the epilogue.
//
// A row comes from memory once and is then in the cache, so the variance can be taken about the
// true mean, which loses nothing to cancellation.

#include "cpu/finish.cl"

kernel TASK void normalize_rows(PARAMETERS) {
    EACH_OF_SHARE(row, ROW_COUNT) {
        const global float *source = input + row * LENGTH;
        floatv mean = 0.0f, variance = 0.0f;
#if CENTRED
        EACH_VECTOR_OF(LENGTH, mean += load_lanes(source + start, 1, lanes));
        ACROSS_LANES(add, mean);
        mean /= (float)LENGTH;
#endif
        EACH_VECTOR_OF(LENGTH, {
            floatv deviation = keep_lanes(load_lanes(source + start, 1, lanes) - mean, lanes, 0.0f);
            variance += deviation * deviation;
        });
        ACROSS_LANES(add, variance);
        float factor = 1.0f / sqrt(variance.s0 / (float)LENGTH + EPSILON);
        EACH_WHOLE_VECTOR_OF(LENGTH, {
            floatv normalized = (load_lanes(source + start, 1, lanes) - mean) * factor;
            finish_lanes(ARGUMENTS, normalized, row, start, lanes);
        });
    }
}
