// A batched matrix product with no local memory: a block read spreads 16 elements of a row of A
// over the lanes, and shuffles hand each of them to all lanes, which hold different columns of B.
#include "intel_gpu/tile.cl"

INLINE float read_row(PARAMETERS, const INDEX batch, const INDEX row, const INDEX first) {
#if BLOCK_READS
    return read_block(a + A_AT(batch, row, first));
#else
    return first + LANE < DEPTH ? LOAD_A(A_AT(batch, row, first + LANE)) : 0.0f;
#endif
}

#if !PACKED
// B is not a constant, so it is read as it lies.
INLINE void multiply_unpacked(PARAMETERS, float sums[TILE_ROWS][BLOCKS], const float *left,
                              const INDEX batch, const INDEX first, const INDEX first_column) {
    _Pragma("unroll 4") for (int k = 0; k < LANES_BEFORE(DEPTH, first); k++)
        UNROLLED for (int block = 0; block < BLOCKS; block++) {
            const INDEX column = min(first_column + block * LANES + LANE, COLUMNS - 1);
            const float right = LOAD_WEIGHTS(B_AT(batch, first + k, column));
            UNROLLED for (int row = 0; row < TILE_ROWS; row++)
                sums[row][block] += sub_group_broadcast(left[row], (uint)k) * right;
        }
}
#endif

SUB_GROUP_KERNEL void matmul_sub_group(PARAMETERS) {
    local float shared[SHARED_FLOATS];
    const INDEX down = CEIL_DIV(ROWS, TILE_ROWS), across = CEIL_DIV(COLUMNS, TILE_COLUMNS);
    const INDEX first_row = TILE_ID % down * TILE_ROWS, panel = TILE_ID / down % across;
    const INDEX batch = TILE_ID / down / across, end = batch < BATCHES ? DEPTH : 0;

    float sums[TILE_ROWS][BLOCKS] = {{0.0f}};
    ROLLED for (INDEX first = SLICE * LANES; first < end; first += SLICES * LANES) {
        float left[TILE_ROWS];
        UNROLLED for (int row = 0; row < TILE_ROWS; row++)
            left[row] = read_row(ARGUMENTS, batch, min(first_row + row, ROWS - 1), first);
#if PACKED
        const INDEX at = (panel * CEIL_DIV(DEPTH, LANES) * LANES + first) * TILE_COLUMNS;
        multiply_blocks(sums, left, 1, weights + at, LANES_BEFORE(DEPTH, first));
#else
        multiply_unpacked(ARGUMENTS, sums, left, batch, first, panel * TILE_COLUMNS);
#endif
    }

    add_slices(ARGUMENTS, sums, shared);
    if (SLICE != 0 || batch >= BATCHES) return;
    FOR_TILE(row, block) {
        const INDEX column = panel * TILE_COLUMNS + block * LANES + LANE;
        if (first_row + row < ROWS && column < COLUMNS)
            STORE_RESULT(sums[row][block], batch, first_row + row, column);
    }
}
