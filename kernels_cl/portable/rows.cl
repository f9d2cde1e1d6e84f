// Loops over a row of COLUMNS: whole vectors first, then the elements that are left.
#include "common/sums.cl"
#include "portable/vectors.cl"

#define FOR_VECTORS(column) \
    AS_WRITTEN for (INDEX column = 0; column + WIDTH <= COLUMNS; column += WIDTH)
#define FOR_REST(column) \
    AS_WRITTEN for (INDEX column = COLUMNS / WIDTH * WIDTH; column < COLUMNS; column++)

// In FOR_VECTORS: add `term` to the sum `total + part`.
#define ADD_VECTOR(total, part, term) ADD_TO_ROW_SUM(X_VECTOR, total, part, column / WIDTH, term)

INLINE X_TYPE sum_of_lanes(X_VECTOR vector) {
    X_TYPE lanes[WIDTH], sum = 0;
    SPILL(vector, lanes);
    UNROLLED for (int lane = 0; lane < WIDTH; lane++)
        sum += lanes[lane];
    return sum;
}
