// Softmax, or its logarithm, along rows. A row comes from memory once; each exp is taken once.

#include "cpu/functions.cl"

#define ELEMENTS keep_lanes(load_lanes(source + start, 1, lanes), lanes, -INFINITY)

INLINE floatv stored_power(floatv below, global float *target, int lanes) {
    floatv power = exp_of_negative(below);
    store_lanes(power, target, 1, lanes);
    return power;
}

INLINE void softmax_row(const global float *source, global float *target, long length,
                        floatv largest) {
    floatv total;
    SUM_OVER_VECTORS(total, length, stored_power(ELEMENTS - largest, target + start, lanes));
    float factor = 1.0f / total.s0;
    EACH_VECTOR_OF(length, {
        store_lanes(load_lanes(target + start, 1, lanes) * factor, target + start, 1, lanes);
    });
}

// The largest elements give exactly 1 each. Counted apart, they cannot swallow a tiny rest.
INLINE floatv power_or_count(floatv below, floatv *ones) {
    *ones += below == 0.0f ? (floatv)(1.0f) : (floatv)(0.0f);
    return below == 0.0f ? (floatv)(0.0f) : exp_of_negative(below);
}

INLINE void log_softmax_row(const global float *source, global float *target, long length,
                            floatv largest) {
    floatv ones = 0.0f, rest;
    SUM_OVER_VECTORS(rest, length, power_or_count(ELEMENTS - largest, &ones));
    ACROSS_LANES(add, ones);
    float log_total = log1p(rest.s0 + (ones.s0 - 1.0f));
    EACH_VECTOR_OF(length, store_lanes(ELEMENTS - largest - log_total, target + start, 1, lanes));
}

kernel TASK void softmax_rows(PARAMETERS) {
    EACH_OF_SHARE(row, ROW_COUNT) {
        const global float *source = input + row * LENGTH;
        // A NaN is passed over here, and reaches every result through the total.
        floatv largest = -INFINITY;
        EACH_VECTOR_OF(LENGTH, largest = ELEMENTS > largest ? ELEMENTS : largest);
        ACROSS_LANES(maximum, largest);
        if (LOGARITHM) log_softmax_row(source, output + row * LENGTH, LENGTH, largest);
        else softmax_row(source, output + row * LENGTH, LENGTH, largest);
    }
}
