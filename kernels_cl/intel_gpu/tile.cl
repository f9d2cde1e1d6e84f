// A sub-group's tile of results: TILE_ROWS rows or pixels, by BLOCKS blocks of 16 columns or
// features, one of each block in each lane. With too few tiles to fill the device, SLICES
// sub-groups of a work-group share a tile, and each sums a part of the depth.
#include "common/sums.cl"
#include "gpu/slices.cl"
#include "intel_gpu/block_read.cl"

#define TILE_COLUMNS (BLOCKS * LANES)
#define TILE_SIZE (TILE_ROWS * TILE_COLUMNS)
#define FOR_TILE(row, block)                           \
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) \
        UNROLLED for (int block = 0; block < BLOCKS; block++)

// Adds four steps from `first` on.
INLINE void multiply_four(float sums[TILE_ROWS][BLOCKS], const float *left, const int row_step,
                          global const WEIGHTS_STORED *weights, const int first) {
    float right[4 * BLOCKS];
    UNROLLED for (int read = 0; read < BLOCKS; read++)
        read_4_blocks(weights + first * TILE_COLUMNS + read * 4 * LANES, right + read * 4);
    UNROLLED for (int k = 0; k < 4; k++)
        FOR_TILE(row, block)
            sums[row][block] +=
                FROM_LANE(left[row * row_step], first + k) * right[k * BLOCKS + block];
}

// Adds `depth` steps, at most 16, of a product. Lane k of left[row * row_step] is that row's
// element k, and `weights` has TILE_COLUMNS elements for each k. Intel's compiler would not
// unroll this if it were a loop, and would then look the lanes up at run time.
INLINE void multiply_blocks(float sums[TILE_ROWS][BLOCKS], const float *left, const int row_step,
                            global const WEIGHTS_STORED *weights, const int depth) {
    multiply_four(sums, left, row_step, weights, 0);
    if (depth > 4) multiply_four(sums, left, row_step, weights, 4);
    if (depth > 8) multiply_four(sums, left, row_step, weights, 8);
    if (depth > 12) multiply_four(sums, left, row_step, weights, 12);
}

// What a long sum has carried out of the tile.
typedef struct {
    float totals[TILE_ROWS][BLOCKS];
    int terms;
} Carried;

// Counts `terms` more in each sum, and carries them when that is due.
INLINE void carry_tile(float sums[TILE_ROWS][BLOCKS], Carried *long_sums, const int terms) {
    if (LONG_SUM && ends_run(&long_sums->terms, terms))
        FOR_TILE(row, block) CARRY(float, long_sums->totals[row][block], sums[row][block]);
}

INLINE void add_carried(float sums[TILE_ROWS][BLOCKS], const Carried *long_sums) {
    if (LONG_SUM) FOR_TILE(row, block) sums[row][block] += long_sums->totals[row][block];
}

// Leaves the whole sums with slice 0. The whole work-group must call it.
INLINE void add_slices(PARAMETERS, float sums[TILE_ROWS][BLOCKS], local float *shared) {
#if MAY_SLICE
    if (SLICES == 1) return;
    local float *mine = shared + SUB_GROUP_ID * TILE_SIZE + LANE;
    FOR_TILE(row, block) mine[row * TILE_COLUMNS + block * LANES] = sums[row][block];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (SLICE != 0) return;
    ROLLED for (int other = 1; other < SLICES; other++)
        FOR_TILE(row, block)
            sums[row][block] += mine[other * TILE_SIZE + row * TILE_COLUMNS + block * LANES];
#endif
}

// Storing row 0 and moving the others up puts the epilogue's code there once, not once a row.
INLINE void move_rows_up(float sums[TILE_ROWS][BLOCKS]) {
    FOR_TILE(row, block) if (row > 0) sums[row - 1][block] = sums[row][block];
}

#define SHARED_FLOATS (MAY_SLICE ? GROUP / LANES * TILE_SIZE : 1)
