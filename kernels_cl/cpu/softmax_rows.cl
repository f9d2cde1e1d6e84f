// Softmax, or its logarithm, along rows. A row comes from memory once; each exp is taken once.

#include "cpu/functions.cl"

#define ELEMENTS keep_lanes(load_lanes(source + start, 1, lanes), lanes, -INFINITY)

kernel TASK void softmax_rows(PARAMETERS) {
    EACH_OF_SHARE(row, ROW_COUNT) {
        const global float *source = input + row * LENGTH;
        global float *target = output + row * LENGTH;
        floatv largest = -INFINITY, total = 0.0f;
        // A NaN is passed over here, and reaches every result through the total.
        EACH_VECTOR_OF(LENGTH, largest = ELEMENTS > largest ? ELEMENTS : largest);
        ACROSS_LANES(maximum, largest);
        EACH_VECTOR_OF(LENGTH, {
            floatv power = exp_of_negative(ELEMENTS - largest);
            total += power;
            if (!LOGARITHM) store_lanes(power, target + start, 1, lanes);
        });
        ACROSS_LANES(add, total);
#if LOGARITHM
        float log_total = log(total.s0);
        EACH_VECTOR_OF(LENGTH, store_lanes(ELEMENTS - largest - log_total, target + start, 1, lanes));
#else
        float factor = 1.0f / total.s0;
        EACH_VECTOR_OF(LENGTH, store_lanes(load_lanes(target + start, 1, lanes) * factor, target + start, 1, lanes));
#endif
    }
}
