// A copy that interleaves a few runs of adjacent elements, as a channel shuffle does:
// result[row][i][run] = input[row][run][i], for RUNS runs of LENGTH elements.

#include "cpu/vector.cl"

kernel TASK void interleave(PARAMETERS) {
    EACH_OF_SHARE(row, ROW_COUNT) EACH_WHOLE_VECTOR_OF(LENGTH, {
        floatv runs[RUNS];
        UNROLL for (int run = 0; run < RUNS; run++)
            runs[run] = VECTOR(vload)(0, input + INPUT_OFFSET(row, run) + start);
        UNROLL for (int part = 0; part < RUNS; part++)
            VECTOR(vstore)(interleaved(runs, RUNS, part), part,
                           result + RESULT_OFFSET(row) + start * RUNS);
    });
}
