// Reduce the middle axis of [OUTER, LENGTH, INNER] with COMBINE, which IDENTITY leaves unchanged.

#include "common/division.cl"
#include "cpu/vector.cl"

// Take in `x`, the vector at `step`. The result so far is COMBINE(total, part).
#if ADDS
#define TAKE(step, x) ADD_TO_ROW_SUM(floatv, total, part, step, x)
#else
#define TAKE(step, x) part = COMBINE(part, x)
#endif

#define RESULT(value) (MEAN ? JOIN(divide_, VECTOR(float))(value, (float)LENGTH) : (value))

#if ALONG_ROWS
kernel TASK void reduce(PARAMETERS) {
    EACH_OF_SHARE(row, OUTER) {
        floatv total = IDENTITY, part = IDENTITY;
        EACH_VECTOR_OF(LENGTH, {
            floatv x = load_lanes(input + row * LENGTH + start, 1, lanes);
            TAKE((ulong)start / WIDTH, keep_lanes(x, lanes, IDENTITY));
        });
        total = COMBINE(total, part);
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
        floatv total = IDENTITY, part = IDENTITY;
        for (long step = 0; step < LENGTH; step++)
            TAKE(step, load_lanes(source + step * INNER, 1, lanes));
        store_lanes(RESULT(COMBINE(total, part)), output + outer * INNER + column, 1, lanes);
    }
}
#endif
