// (ROWS, DEPTH) by COLUMNS rows of packed weights. A work-item has one column of TILE_ROWS rows.
#include "common/block_quantized.cl"
#include "common/sums.cl"

#define UNROLLED_ROWS _Pragma("unroll") for (int r = 0; r < TILE_ROWS; r++)

kernel void block_quantized_matmul(PARAMETERS) {
    const INDEX tile = get_global_id(0);
    if (tile >= TILES)
        return;
    const INDEX column = tile % COLUMNS, first_row = tile / COLUMNS * TILE_ROWS;
    X_TYPE totals[TILE_ROWS], parts[TILE_ROWS];
    UNROLLED_ROWS totals[r] = parts[r] = 0;
    for (INDEX block = 0; block < BLOCKS; block++) {
        const X_TYPE zero = ZERO(column, block), scale = SCALE(column, block);
        const INDEX end = min((block + 1) * BLOCK_SIZE, (INDEX)DEPTH);
        for (INDEX k = block * BLOCK_SIZE; k < end; k++) {
            const X_TYPE weight = (LEVEL(column, k) - zero) * scale;
            UNROLLED_ROWS parts[r] += weight * LOAD_X(min(first_row + r, ROWS - 1) * DEPTH + k);
        }
        UNROLLED_ROWS CARRY(X_TYPE, totals[r], parts[r]);
    }
    for (int r = 0; r < TILE_ROWS && first_row + r < ROWS; r++)
        STORE_RESULT(totals[r] + parts[r], first_row + r, column);
}
