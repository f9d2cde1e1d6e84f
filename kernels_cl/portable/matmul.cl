// Batches of (ROWS, DEPTH) by (DEPTH, COLUMNS). A tile is TILE_ROWS rows by one vector.
#include "common/sums.cl"
#include "portable/vectors.cl"

#define SUMS VECTOR_OF(SUM)

VECTORISED kernel void matmul(PARAMETERS) {
    const INDEX tile = get_global_id(0);
    if (tile >= TILES)
        return;
    const INDEX across = (COLUMNS + WIDTH - 1) / WIDTH, down = (ROWS + TILE_ROWS - 1) / TILE_ROWS;
    const INDEX batch = tile / (across * down);
    // A core's next tile reuses the columns of b; neighbours on a GPU read adjacent columns.
    const INDEX first_row = (WIDTH > 1 ? tile % down : tile / across % down) * TILE_ROWS;
    const INDEX first_column = (WIDTH > 1 ? tile / down % across : tile % across) * WIDTH;
    const INDEX end_row = min(first_row + TILE_ROWS, ROWS);

    if (first_column + WIDTH > COLUMNS) {
        for (INDEX row = first_row; row < end_row; row++) {
            for (INDEX column = first_column; column < COLUMNS; column++) {
                SUM sum = 0, total = 0;
                int terms = 0;
                AS_WRITTEN for (INDEX k = 0; k < DEPTH; k++) {
                    sum += (SUM)LOAD_A(A_AT(batch, row, k)) * (SUM)LOAD_B(B_AT(batch, k, column));
                    if (LONG_SUM && ends_run(&terms, 1))
                        CARRY(SUM, total, sum);
                }
                STORE_ONE(LONG_SUM ? total + sum : sum, batch, row, column);
            }
        }
        return;
    }

    SUMS sums[TILE_ROWS], totals[TILE_ROWS];
    int terms = 0;
    UNROLLED for (int r = 0; r < TILE_ROWS; r++)
        sums[r] = totals[r] = (SUM)0;
    AS_WRITTEN for (INDEX k = 0; k < DEPTH; k++) {
        const SUMS right = CONVERTED(SUMS, LOADV_B(B_AT(batch, k, first_column)));
        UNROLLED for (int r = 0; r < TILE_ROWS; r++)
            sums[r] += (SUM)LOAD_A(A_AT(batch, min(first_row + r, ROWS - 1), k)) * right;
        if (LONG_SUM && ends_run(&terms, 1))
            UNROLLED for (int r = 0; r < TILE_ROWS; r++)
                CARRY(SUMS, totals[r], sums[r]);
    }
    // Indexing `sums` by a variable would keep it out of registers; unrolling repeats the epilogue.
    SUMS finished[TILE_ROWS];
    UNROLLED for (int r = 0; r < TILE_ROWS; r++)
        finished[r] = LONG_SUM ? totals[r] + sums[r] : sums[r];
    for (INDEX row = first_row; row < end_row; row++)
        STORE_VECTOR(finished[row - first_row], batch, row, first_column);
}
