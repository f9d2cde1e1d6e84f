// Gaussian elimination with partial pivoting, on a copy of each SIDE by SIDE matrix.
#define ENTRY(row, column) work[(matrix * SIDE + row) * SIDE + column]

kernel void determinant(PARAMETERS) {
    const INDEX matrix = get_global_id(0);
    if (matrix >= COUNT)
        return;
    WORK_TYPE product = 1;
    for (INDEX step = 0; step < SIDE && product != 0; step++) {
        INDEX best = step;
        for (INDEX row = step + 1; row < SIDE; row++)
            best = fabs(ENTRY(row, step)) > fabs(ENTRY(best, step)) ? row : best;
        for (INDEX column = step; column < SIDE; column++) {
            const WORK_TYPE displaced = ENTRY(step, column);
            ENTRY(step, column) = ENTRY(best, column);
            ENTRY(best, column) = displaced;
        }
        const WORK_TYPE pivot = ENTRY(step, step);
        product *= best == step ? pivot : -pivot;
        for (INDEX row = step + 1; row < SIDE; row++)
            for (INDEX column = step + 1; column < SIDE; column++)
                ENTRY(row, column) -= ENTRY(row, step) / pivot * ENTRY(step, column);
    }
    STORE_Y(matrix, product);
}
