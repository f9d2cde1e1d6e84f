// Handing results to the generated epilogue, which also stores them: FINISH takes a whole vector
// of a row's columns, and FINISH_ONE a single one.

#include "cpu/vector.cl"

#if INTEGERS
#define RESULT_TYPE int
#else
#define RESULT_TYPE float
#endif

INLINE void finish_lanes(PARAMETERS, VECTOR(RESULT_TYPE) results, long row, long column,
                         int lanes) {
    if (lanes == WIDTH) {
        FINISH(results, row, column);
        return;
    }
    RESULT_TYPE each[WIDTH];
    VECTOR(vstore)(results, 0, each);
    ROLLED for (int lane = 0; lane < lanes; lane++) FINISH_ONE(each[lane], row, column + lane);
}
