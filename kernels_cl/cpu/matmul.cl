// Batched GEMM, M x K by K x N. With M = 1 it serves as the GEMV too.
//
// A task multiplies one block of rows by one panel of columns. The panel stays in the core's
// cache, DEPTH_BLOCK steps at a time, while the rows stream past it. Constant weights were packed
// as panels at compile time; any other right operand is packed here, a piece at a time.
//
// With CACHED_WEIGHTS a task takes each of its tiles through all the panels instead, so that the
// rows are read once, and the results are written in the order in which they lie.

#include "cpu/finish_tile.cl"
#include "cpu/panel.cl"

#define PANELS CEIL_DIVIDE(N, PANEL_WIDTH)
#define TASK_PANELS (CACHED_WEIGHTS ? PANELS : 1)
#define KEPT_ROWS (ONE_DEPTH_BLOCK ? ROWS : MOST_TILES * ROWS)

kernel TASK void matmul(PARAMETERS) {
    long task = get_global_id(0), tasks_a_block = CACHED_WEIGHTS ? 1 : PANELS;
    long panel_index = task % tasks_a_block;
    long block = task / tasks_a_block % BLOCKS, batch = task / tasks_a_block / BLOCKS;
    long first_row = block_start(M, block, BLOCKS), end_row = block_start(M, block + 1, BLOCKS);
    long column = panel_index * PANEL_WIDTH;
    Matrix rows = {left + LEFT_OFFSET(batch), LEFT_ROW_STRIDE, LEFT_DEPTH_STRIDE};

    // Sums wait here between blocks of the depth, and for the epilogue.
    wordv kept[KEPT_ROWS * VECTORS], all_totals[LONG_SUM ? KEPT_ROWS * VECTORS : 1];

    ROLLED for (long k = 0; k < K; k += DEPTH_BLOCK) {
        int depth = LESSER(DEPTH_BLOCK, K - k);
        bool is_last = k + DEPTH_BLOCK >= K;
#if PRIVATE_PANEL
        Matrix columns = {right + RIGHT_OFFSET(batch), RIGHT_DEPTH_STRIDE, RIGHT_COLUMN_STRIDE};
        floatv panel[DEPTH_BLOCK * VECTORS];
        pack_panel(panel, from_element(columns, k, column), depth, N - column);
        Lookahead *ahead = 0;
#else
        const global wordv *panels = (const global wordv *)(right + RIGHT_OFFSET(batch));
        const global wordv *panel = panels + (panel_index * K + k) * VECTORS;
        Lookahead next = look_ahead(panel + depth * VECTORS, end_row - first_row);
        Lookahead *ahead = &next;
#endif
        ROLLED for (long row = first_row, count; row < end_row; row += count) {
            wordv *sums = ONE_DEPTH_BLOCK ? kept : kept + (row - first_row) * VECTORS;
            wordv *totals = LONG_SUM ? all_totals + (sums - kept) : 0;
            count = tile_rows(end_row - row);
#if CACHED_WEIGHTS
            next = look_ahead_at_rows(from_element(rows, row + ROWS, 0).start, K, PANELS * K);
#endif
            ROLLED for (int p = 0; p < TASK_PANELS; p++) {
                long start = column + p * PANEL_WIDTH;
                if (is_last) prefetch_tile(ARGUMENTS, batch * M + row, count, start);
                multiply_some_rows(VECTORS, end_row - row, from_element(rows, row, k),
                                   panel + p * K * VECTORS, depth, ahead, k > 0, sums, totals);
                if (LONG_SUM && is_last) add_totals(count, sums, totals);
                if (is_last) finish_rows(ARGUMENTS, sums, count, batch * M + row, 1, 0, start, N);
            }
        }
    }
}
