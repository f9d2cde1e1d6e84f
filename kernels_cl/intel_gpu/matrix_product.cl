// GEMM, and convolution as an implicit GEMM, by the steps of matrix.cl.
//
// It computes the transpose: the packed weights are `a`, 8 columns to a block read, and each lane
// brings one row or pixel of the data as `b`. So a lane finds its own pixel, whatever the stride
// and the padding, and tiles run across the ends of lines and images with no waste.
// A sub-group keeps ROW_PARTS x COLUMN_PARTS fragments of LANES rows by 8 columns.
#include "common/sums.cl"
#include "gpu/slices.cl"
#include "gpu/steps.cl"
#include "intel_gpu/matrix.cl"

#define TILE_ROWS (ROW_PARTS * LANES)
#define TILE_COLUMNS (COLUMN_PARTS * 8)
#define FOR_ROWS(part) UNROLLED for (int part = 0; part < ROW_PARTS; part++)
#define FOR_COLUMNS(part) UNROLLED for (int part = 0; part < COLUMN_PARTS; part++)
#define PITCH (TILE_COLUMNS + 4)  // spreads the lanes' rows over the banks

#if WIDTH == 1
#define LOAD_RESULTS(from) *(from)
#else
#define LOAD_RESULTS(from) JOIN(vload, WIDTH)(0, from)
#endif

INLINE uint8 read_step(PARAMETERS, const INDEX start, const INDEX step) {
    // A pixel in the padding is read from elsewhere and replaced, which needs no branch.
    uint8 words = vload8(0, DATA_WORDS(max(start, (INDEX)0), step));
#if RAGGED
    // The padding of the last block may hold NaN, which a weight of zero would not hide.
    const int8 left = (int)(CHANNELS - step * 16) - (int8)(0, 2, 4, 6, 8, 10, 12, 14);
    words &= as_uint8((left > 1) | ((left > 0) & 0xffff));
#endif
    return PADDED && start < 0 ? (uint8)PADDING_WORD : words;
}

INLINE void multiply_part(SUMS sums[ROW_PARTS][COLUMN_PARTS], global const uint *step_weights,
                          const uint8 b[ROW_PARTS], const int column) {
    if (column >= COLUMN_PARTS) return;
    const SHARES a = READ_ROWS(step_weights + column * 64);
    FOR_ROWS(row) sums[row][column] = multiply_step(a, b[row], sums[row][column]);
}

// The sums go through local memory, LANES rows at a time. That adds up the slices, puts the lanes
// side by side along a row for the stores, and leaves the epilogue most of the registers.
INLINE void store_tile(PARAMETERS, SUMS sums[ROW_PARTS][COLUMN_PARTS], local SUM *shared,
                       const INDEX batch, const INDEX first_row, const INDEX first_column) {
    local SUM *mine = shared + (SUB_GROUP_ID * LANES + LANE) * PITCH;
    local const SUM *first_slice = shared + (SUB_GROUP_ID - SLICE) * LANES * PITCH;
    ROLLED for (int turn = 0; turn < ROW_PARTS; turn++) {
        if (turn > 0) barrier(CLK_LOCAL_MEM_FENCE);
        FOR_COLUMNS(part) {
            vstore8(sums[0][part], part, mine);
            FOR_ROWS(below) if (below > 0) sums[below - 1][part] = sums[below][part];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        ROLLED for (uint at = (SLICE * LANES + LANE) * WIDTH; at < LANES * TILE_COLUMNS;
                    at += SLICES * LANES * WIDTH) {
            const int line = at / TILE_COLUMNS, place = at % TILE_COLUMNS;
            RESULTS whole = LOAD_RESULTS(first_slice + line * PITCH + place);
            ROLLED for (int other = 1; other < SLICES; other++)
                whole += LOAD_RESULTS(first_slice + (other * LANES + line) * PITCH + place);
            const INDEX row = first_row + turn * LANES + line, column = first_column + place;
            if (batch < BATCHES && row < ROWS && column < COLUMNS)
                STORE_RESULT(whole, batch, row, column);
        }
    }
}

SUB_GROUP_KERNEL void matrix_product(PARAMETERS) {
    local SUM shared[GROUP * PITCH];
    const INDEX across = CEIL_DIV(COLUMNS, TILE_COLUMNS), down = CEIL_DIV(ROWS, TILE_ROWS);
    const uint id = TILE_ID;
    const INDEX first_column = id % across * TILE_COLUMNS;
    const INDEX first_row = id / across % down * TILE_ROWS, batch = id / across / down;

    SUMS sums[ROW_PARTS][COLUMN_PARTS], totals[ROW_PARTS][COLUMN_PARTS];
    FOR_ROWS(row) FOR_COLUMNS(column) sums[row][column] = totals[row][column] = 0;
    int terms = 0;

    ROLLED for (int tap = 0; tap < (batch < BATCHES ? TAPS : 0); tap++) {
        INDEX starts[ROW_PARTS];  // Rows past the end repeat the last, and are dropped.
        FOR_ROWS(row) {
            const INDEX own = min(first_row + row * LANES + LANE, ROWS - 1);
            starts[row] = ELEMENT_AT(batch, own, tap, 0);
        }
        ROLLED for (INDEX step = SLICE; step < STEPS; step += SLICES) {
            uint8 b[ROW_PARTS];
            FOR_ROWS(row) b[row] = read_step(ARGUMENTS, starts[row], step);
            global const uint *from = weights + WEIGHTS_AT(batch, tap * STEPS + step, first_column);
            // Written out: with dp4a, Intel's compiler does not unroll so long a loop, and would
            // keep the sums in memory.
            multiply_part(sums, from, b, 0);
            multiply_part(sums, from, b, 1);
            multiply_part(sums, from, b, 2);
            multiply_part(sums, from, b, 3);
            if (LONG_SUM && ends_run(&terms, 16))
                FOR_ROWS(row) FOR_COLUMNS(column)
                    CARRY(SUMS, totals[row][column], sums[row][column]);
        }
    }
    if (LONG_SUM) FOR_ROWS(row) FOR_COLUMNS(column) sums[row][column] += totals[row][column];
    store_tile(ARGUMENTS, sums, shared, batch, first_row, first_column);
}
