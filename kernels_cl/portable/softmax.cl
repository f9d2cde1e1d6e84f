// Softmax of each row, or its logarithm. Subtracting the maximum keeps exp from overflowing.
#include "portable/rows.cl"

VECTORISED kernel void softmax(PARAMETERS) {
    const INDEX row = get_global_id(0);
    if (row >= ROWS)
        return;
    X_VECTOR peaks = -INFINITY;
    X_TYPE peak = -INFINITY, lanes[WIDTH];
    FOR_VECTORS(column) peaks = fmax(peaks, LOADV_X(X_AT(row, column)));
    FOR_REST(column) peak = fmax(peak, LOAD_X(X_AT(row, column)));
    SPILL(peaks, lanes);
    UNROLLED for (int lane = 0; lane < WIDTH; lane++)
        peak = fmax(peak, lanes[lane]);

    X_VECTOR sums = 0;
    X_TYPE sum = 0;
    FOR_VECTORS(column) sums += exp(LOADV_X(X_AT(row, column)) - peak);
    FOR_REST(column) sum += exp(LOAD_X(X_AT(row, column)) - peak);
    sum += sum_of_lanes(sums);

#if TAKES_LOG
#define NORMALISED(element) (element - peak - log(sum))
#else
#define NORMALISED(element) (exp(element - peak) / sum)
#endif
    FOR_VECTORS(column) STORE_VECTOR(NORMALISED(LOADV_X(X_AT(row, column))), row, column);
    FOR_REST(column) STORE_ONE(NORMALISED(LOAD_X(X_AT(row, column))), row, column);
}
