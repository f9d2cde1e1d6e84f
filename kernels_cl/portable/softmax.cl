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
    X_VECTOR rests = 0, counts = 0;
    X_TYPE rest = 0, count = 0;
#define ADD_UP(type, element, rest, count)                   \
    {                                                        \
        const type below = element - peak;                   \
        const type at_peak = below >= 0 ? (type)1 : (type)0; \
        rest += exp(below) - at_peak;                        \
        count += at_peak;                                    \
    }
    FOR_VECTORS(column) ADD_UP(X_VECTOR, LOADV_X(X_AT(row, column)), rests, counts)
    FOR_REST(column) ADD_UP(X_TYPE, LOAD_X(X_AT(row, column)), rest, count)
    const X_TYPE over_one = rest + sum_of_lanes(rests) + (count + sum_of_lanes(counts) - 1);

#if TAKES_LOG
#define NORMALISED(element) (element - peak - log1p(over_one))
#else
#define NORMALISED(element) (exp(element - peak) / (1 + over_one))
#endif
    FOR_VECTORS(column) STORE_VECTOR(NORMALISED(LOADV_X(X_AT(row, column))), row, column);
    FOR_REST(column) STORE_ONE(NORMALISED(LOAD_X(X_AT(row, column))), row, column);
}
