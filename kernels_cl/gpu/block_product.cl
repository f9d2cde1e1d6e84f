// GEMM and GEMV on block-quantized weights, by steps of a dot-product or matrix unit.
//
// The rows come from stage_spans.cl, and each lane unpacks the levels of its own columns. A span
// lies in one block, so its sum is scaled once:
//   sum x (level - zero) scale = (unit * sum staged level - zero * sum x) * scale.
// A sub-group keeps ROW_PARTS x COLUMN_PARTS fragments of HEIGHT rows by LANES columns.
// Its steps are those of intel_gpu/matrix.cl or of dot_step.cl, whichever the launch includes.
#include "gpu/packed_levels.cl"
#include "gpu/slices.cl"

#define TILE_ROWS (ROW_PARTS * HEIGHT)
#define TILE_COLUMNS (COLUMN_PARTS * LANES)
#define PARTS (ROW_PARTS * COLUMN_PARTS)
#define FOR_ROWS(part) UNROLLED for (int part = 0; part < ROW_PARTS; part++)
#define FOR_COLUMNS(part) UNROLLED for (int part = 0; part < COLUMN_PARTS; part++)
#define PART(row, column) ((row) * COLUMN_PARTS + (column))
#define FLOATS COLUMN_OF(float)

#if ROUNDS
#define STEPS_OF_32 1
#define OPERAND(words, half_step) (words)
#else
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define STEPS_OF_32 2
#define OPERAND(words, half_step) as_halves((half_step) ? (words).hi : (words).lo)

// 16 levels, each four in the order 0, 2, 1, 3. In f16, the bits 0x6400 + n mean 1024 + n.
INLINE uint8 as_halves(const uint4 words) {
    uint8 pairs;
    pairs.even = words;
    pairs.odd = words >> 8;
    return as_uint8(as_half16((pairs & 0x00ff00ffu) | 0x64006400u) - (half)1024);
}
#endif

INLINE void multiply_part(PARAMETERS, SUMS sums[PARTS], const uint8 words[COLUMN_PARTS],
                          const INDEX step, const INDEX first_row, const int row) {
    if (row >= ROW_PARTS) return;
    UNROLLED for (int half_step = 0; half_step < STEPS_OF_32; half_step++) {
        const INDEX line = (step * STEPS_OF_32 + half_step) * PADDED_ROWS + first_row;
        SHARES a = READ_ROWS(staged + (line + row * HEIGHT) * 8);
        FOR_COLUMNS(column)
            sums[PART(row, column)] =
                multiply_step(a, OPERAND(words[column], half_step), sums[PART(row, column)]);
    }
}

// The sums go through local memory, a fragment at a time, which adds up the slices.
INLINE void store_tile(PARAMETERS, FLOATS totals[PARTS], local float *shared,
                       const INDEX first_row, const INDEX first_column) {
    local float *mine = shared + SUB_GROUP_ID * HEIGHT * LANES + LANE;
    local const float *first_slice = mine - SLICE * HEIGHT * LANES;
    ROLLED for (int turn = 0; turn < PARTS; turn++) {
        if (turn > 0) barrier(CLK_LOCAL_MEM_FENCE);
        const union { FLOATS all; float row[HEIGHT]; } part = {totals[0]};
        UNROLLED for (int line = 0; line < HEIGHT; line++) mine[line * LANES] = part.row[line];
        UNROLLED for (int next = 1; next < PARTS; next++) totals[next - 1] = totals[next];
        barrier(CLK_LOCAL_MEM_FENCE);
        ROLLED for (int line = SLICE; line < HEIGHT; line += SLICES) {
            float sum = 0.0f;
            ROLLED for (int other = 0; other < SLICES; other++)
                sum += first_slice[(other * HEIGHT + line) * LANES];
            const INDEX row = first_row + turn / COLUMN_PARTS * HEIGHT + line;
            const INDEX column = first_column + turn % COLUMN_PARTS * LANES + LANE;
            if (row < ROWS && column < COLUMNS) STORE_RESULT(sum, 0, row, column);
        }
    }
}

SUB_GROUP_KERNEL void block_product(PARAMETERS) {
    local float shared[GROUP * HEIGHT];
    const uint id = TILE_ID, down = PADDED_ROWS / TILE_ROWS;
    const INDEX first_row = id % down * TILE_ROWS, first_column = id / down * TILE_COLUMNS;

    INDEX columns[COLUMN_PARTS];  // Those past the end repeat the last, and are dropped.
    FOR_COLUMNS(part) columns[part] = min(first_column + part * LANES + LANE, COLUMNS - 1);
    FLOATS totals[PARTS];
    FOR_ROWS(row) FOR_COLUMNS(column) totals[PART(row, column)] = 0.0f;

    ROLLED for (INDEX span = SLICE; span < (first_column < COLUMNS ? SPANS : 0); span += SLICES) {
        SUMS sums[PARTS];
        FOR_ROWS(row) FOR_COLUMNS(column) sums[PART(row, column)] = 0;
        ROLLED for (int turn = 0; turn < SPAN / 32; turn++) {
            const INDEX step = span * (SPAN / 32) + turn;
            uint8 words[COLUMN_PARTS];
            FOR_COLUMNS(part) words[part] = read_levels(ARGUMENTS, step, columns[part]);
            // Written out, as in intel_gpu/matrix_product.cl.
            multiply_part(ARGUMENTS, sums, words, step, first_row, 0);
            multiply_part(ARGUMENTS, sums, words, step, first_row, 1);
        }
        const INDEX block = span / (BLOCK_SIZE / SPAN);
        FOR_ROWS(row) {
            global const float *from = factors + 2 * span * PADDED_ROWS + first_row + row * HEIGHT;
            const FLOATS units = ROUNDS ? LOAD_COLUMN(from) : 1.0f;
            const FLOATS row_sums = LOAD_COLUMN(from + PADDED_ROWS);
            FOR_COLUMNS(column) {
                const FLOATS products = JOIN(convert_, FLOATS)(sums[PART(row, column)]) * units;
                const FLOATS centred = products - ZERO(block, columns[column]) * row_sums;
                totals[PART(row, column)] += centred * SCALE(block, columns[column]);
            }
        }
    }
    store_tile(ARGUMENTS, totals, shared, first_row, first_column);
}
