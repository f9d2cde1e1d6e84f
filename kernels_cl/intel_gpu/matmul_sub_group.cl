// Batched GEMM with no local memory: a block read spreads 16 elements of a row of A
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
// B is not a constant, so it is read as it lies. This adds `count` steps from lane `lane` on.
INLINE void multiply_steps(PARAMETERS, float sums[TILE_ROWS][BLOCKS], const float *left,
                           const INDEX batch, const INDEX first, const INDEX first_column,
                           const int lane, const int count) {
    UNROLLED for (int step = 0; step < count; step++)
        UNROLLED for (int block = 0; block < BLOCKS; block++) {
            const INDEX column = min(first_column + block * LANES + LANE, COLUMNS - 1);
            const float right = LOAD_WEIGHTS(B_AT(batch, first + lane + step, column));
            UNROLLED for (int row = 0; row < TILE_ROWS; row++)
                sums[row][block] += FROM_LANE(left[row], lane + step) * right;
        }
}

#define MULTIPLY(lane, count) \
    multiply_steps(ARGUMENTS, sums, left, batch, first, panel * TILE_COLUMNS, lane, count)
#endif

SUB_GROUP_KERNEL void matmul_sub_group(PARAMETERS) {
    local float shared[SHARED_FLOATS];
    const INDEX down = CEIL_DIV(ROWS, TILE_ROWS), across = CEIL_DIV(COLUMNS, TILE_COLUMNS);
    const uint id = TILE_ID;
    const INDEX first_row = id % down * TILE_ROWS, panel = id / down % across;
    const INDEX batch = id / down / across, end = batch < BATCHES ? DEPTH : 0;

    float sums[TILE_ROWS][BLOCKS] = {{0.0f}};
    Carried long_sums = {{{0.0f}}, 0};
    ROLLED for (INDEX first = SLICE * LANES; first < end; first += SLICES * LANES) {
        float left[TILE_ROWS];
        UNROLLED for (int row = 0; row < TILE_ROWS; row++)
            left[row] = read_row(ARGUMENTS, batch, min(first_row + row, ROWS - 1), first);
#if PACKED
        const INDEX at = (panel * CEIL_DIV(DEPTH, LANES) * LANES + first) * TILE_COLUMNS;
        multiply_blocks(sums, left, 1, weights + at, LANES_BEFORE(DEPTH, first));
#else
        if (LANES_BEFORE(DEPTH, first) == LANES) {
            MULTIPLY(0, 4);
            MULTIPLY(4, 4);
            MULTIPLY(8, 4);
            MULTIPLY(12, 4);
        } else {
            ROLLED for (int lane = 0; lane < DEPTH - first; lane++) MULTIPLY(lane, 1);
        }
#endif
        carry_tile(sums, &long_sums, LANES);
    }

    add_carried(sums, &long_sums);
    add_slices(ARGUMENTS, sums, shared);
    if (SLICE != 0 || batch >= BATCHES) return;
    ROLLED for (INDEX row = first_row; row < min(first_row + TILE_ROWS, ROWS); row++) {
        UNROLLED for (int block = 0; block < BLOCKS; block++) {
            const INDEX column = panel * TILE_COLUMNS + block * LANES + LANE;
            if (COLUMNS % TILE_COLUMNS == 0 || column < COLUMNS)
                STORE_RESULT(sums[0][block], batch, row, column);
        }
        move_rows_up(sums);
    }
}
