// GEMV, for up to FEW_ROWS rows at once. It takes as long as reading B once. One team a column.
#include "gpu/team.cl"

TEAM_KERNEL void fully_connected(PARAMETERS) {
    local float shared[GROUP];
    const INDEX column = TEAM_ID % COLUMNS, batch = TEAM_ID / COLUMNS;
    const INDEX end = batch < BATCHES ? DEPTH : 0;

    float sums[FEW_ROWS] = {0.0f}, totals[FEW_ROWS] = {0.0f};
    int terms = 0;
    _Pragma("unroll 4") for (INDEX k = MEMBER; k < end; k += TEAM) {
        const float weight = LOAD_B(B_AT(batch, k, column));
        UNROLLED for (int row = 0; row < FEW_ROWS; row++)
            sums[row] += LOAD_A(A_AT(batch, row, k)) * weight;
        if (LONG_SUM && ends_run(&terms, 1))
            UNROLLED for (int row = 0; row < FEW_ROWS; row++) CARRY(float, totals[row], sums[row]);
    }
    UNROLLED for (int row = 0; row < FEW_ROWS; row++) {
        const float sum = team_fold(SUM, LONG_SUM ? totals[row] + sums[row] : sums[row], shared);
        if (batch < BATCHES && MEMBER == 0) STORE_RESULT(sum, batch, row, column);
    }
}
