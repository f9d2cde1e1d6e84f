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

    // Each element at the peak adds 1, which would round a small rest away. They are counted apart.
    X_VECTOR rests = 0, rests_part = 0, counts = 0, counts_part = 0;
    X_TYPE rest = 0, count = 0;
#define AT_PEAK(type) (below >= 0 ? (type)1 : (type)0)
    FOR_VECTORS(column) {
        const X_VECTOR below = LOADV_X(X_AT(row, column)) - peak;
        ADD_VECTOR(rests, rests_part, exp(below) - AT_PEAK(X_VECTOR));
        ADD_VECTOR(counts, counts_part, AT_PEAK(X_VECTOR));
    }
    FOR_REST(column) {
        const X_TYPE below = LOAD_X(X_AT(row, column)) - peak;
        rest += exp(below) - AT_PEAK(X_TYPE);
        count += AT_PEAK(X_TYPE);
    }
    count += sum_of_lanes(counts + counts_part);
    const X_TYPE over_one = rest + sum_of_lanes(rests + rests_part) + (count - 1);

#if TAKES_LOG
#define NORMALISED(element) (element - peak - log1p(over_one))
#else
#define NORMALISED(element) (exp(element - peak) / (1 + over_one))
#endif
    FOR_VECTORS(column) STORE_VECTOR(NORMALISED(LOADV_X(X_AT(row, column))), row, column);
    FOR_REST(column) STORE_ONE(NORMALISED(LOAD_X(X_AT(row, column))), row, column);
}
