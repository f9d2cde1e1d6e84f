// Reduce the middle axis of [OUTER, LENGTH, INNER] with COMBINE, which IDENTITY leaves unchanged.
//
// Runs of RUN steps are combined first, which keeps the rounding error of long sums small.

#include "common/division.cl"
#include "cpu/vector.cl"

#define RUN 256
#define RESULT(value) (MEAN ? VECTOR(divide_float)(value, (float)LENGTH) : (value))

#if ALONG_ROWS
kernel TASK void reduce(PARAMETERS) {
    EACH_OF_SHARE(row, OUTER) {
        floatv total = IDENTITY;
        for (long first = 0; first < LENGTH; first += RUN * WIDTH) {
            const global float *source = input + row * LENGTH + first;
            floatv part = IDENTITY;
            EACH_VECTOR_OF(LESSER(RUN * WIDTH, LENGTH - first), {
                floatv x = load_lanes(source + start, 1, lanes);
                part = COMBINE(part, keep_lanes(x, lanes, IDENTITY));
            });
            total = COMBINE(total, part);
        }
        ACROSS_LANES(COMBINE, total);
        output[row] = RESULT(total).s0;
    }
}
#else
kernel TASK void reduce(PARAMETERS) {
    long vectors = CEIL_DIVIDE(INNER, WIDTH);
    EACH_OF_SHARE(task, OUTER * vectors) {
        long outer = task / vectors, column = task % vectors * WIDTH;
        const global float *source = input + outer * LENGTH * INNER + column;
        int lanes = LANES(column, INNER);
        floatv total = IDENTITY;
        for (long first = 0; first < LENGTH; first += RUN) {
            floatv part = IDENTITY;
            for (long step = first; step < LESSER(first + RUN, LENGTH); step++)
                part = COMBINE(part, load_lanes(source + step * INNER, 1, lanes));
            total = COMBINE(total, part);
        }
        store_lanes(RESULT(total), output + outer * INNER + column, 1, lanes);
    }
}
#endif
