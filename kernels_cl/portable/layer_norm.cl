// Each row over its root mean square, after its mean is taken away if it CENTRES.
#include "portable/rows.cl"

VECTORISED kernel void layer_norm(PARAMETERS) {
    const INDEX row = get_global_id(0);
    if (row >= ROWS)
        return;
    X_TYPE mean = 0, square = 0;
#if CENTRES
    X_VECTOR sums = 0, sums_part = 0;
    FOR_VECTORS(column) ADD_VECTOR(sums, sums_part, LOADV_X(X_AT(row, column)));
    FOR_REST(column) mean += LOAD_X(X_AT(row, column));
    mean = (mean + sum_of_lanes(sums + sums_part)) / COLUMNS;
#endif
#define CENTRED(load) (load(X_AT(row, column)) - mean)
    X_VECTOR squares = 0, squares_part = 0;
    FOR_VECTORS(column) ADD_VECTOR(squares, squares_part, CENTRED(LOADV_X) * CENTRED(LOADV_X));
    FOR_REST(column) square += CENTRED(LOAD_X) * CENTRED(LOAD_X);
    square += sum_of_lanes(squares + squares_part);
    const X_TYPE factor = 1 / sqrt(square / COLUMNS + EPSILON);

    FOR_VECTORS(column) {
        X_VECTOR value = CENTRED(LOADV_X) * factor;
        value *= CONVERTED(X_VECTOR, LOADV_SCALE(SCALE_AT(row, column)));
#if HAS_BIAS
        value += CONVERTED(X_VECTOR, LOADV_BIAS(BIAS_AT(row, column)));
#endif
        STORE_VECTOR(value, row, column);
    }
    FOR_REST(column) {
        X_TYPE value = CENTRED(LOAD_X) * factor * LOAD_SCALE(SCALE_AT(row, column));
#if HAS_BIAS
        value += LOAD_BIAS(BIAS_AT(row, column));
#endif
        STORE_ONE(value, row, column);
    }
}
