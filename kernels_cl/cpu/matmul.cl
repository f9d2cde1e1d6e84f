// A batch of matrix products, M x K by K x N.
//
// A task multiplies one block of rows by one panel of columns. The panel stays in the core's
// cache, DEPTH_BLOCK steps at a time, while the rows stream past it. Constant weights were packed
// as panels at compile time; any other right operand is packed here, a piece at a time.

#include "cpu/finish_tile.cl"
#include "cpu/panel.cl"

#define PANELS CEIL_DIVIDE(N, PANEL_WIDTH)

kernel TASK void matmul(PARAMETERS) {
    long task = get_global_id(0);
    long panel_index = task % PANELS, block = task / PANELS % BLOCKS, batch = task / PANELS / BLOCKS;
    long tiles = CEIL_DIVIDE(M, ROWS);
    long first_row = SHARE_START(tiles, block, BLOCKS) * ROWS;
    long end_row = LESSER(M, SHARE_START(tiles, block + 1, BLOCKS) * ROWS);
    long first_column = panel_index * PANEL_WIDTH;
    const global word *rows = (const global word *)left + LEFT_OFFSET(batch);
    const global word *columns = (const global word *)right + RIGHT_OFFSET(batch);

    // Sums wait here between blocks of the depth, and for the epilogue.
    wordv kept[(ONE_DEPTH_BLOCK ? ROWS : MOST_TILES * ROWS) * VECTORS];

    ROLLED for (long k = 0; k == 0 || k < K; k += DEPTH_BLOCK) {
        int depth = LESSER(DEPTH_BLOCK, K - k);
#if PRIVATE_PANEL
        floatv panel[DEPTH_BLOCK * VECTORS];
        pack_panel(panel, VECTORS, columns + k * RIGHT_DEPTH_STRIDE + first_column * RIGHT_COLUMN_STRIDE,
                   RIGHT_DEPTH_STRIDE, RIGHT_COLUMN_STRIDE, depth, N - first_column);
        Lookahead *ahead = 0;
#else
        const global wordv *panel = (const global wordv *)columns + (panel_index * K + k) * VECTORS;
        Lookahead next = look_ahead(panel + depth * VECTORS, CEIL_DIVIDE(end_row - first_row, ROWS));
        Lookahead *ahead = &next;
#endif
        ROLLED for (long row = first_row, count; row < end_row; row += count) {
            wordv *sums = ONE_DEPTH_BLOCK ? kept : kept + (row - first_row) * VECTORS;
            bool last = k + DEPTH_BLOCK >= K;
            if (last) prefetch_tile(ARGUMENTS, batch * M + row, LESSER(ROWS, end_row - row), first_column);
            count = multiply_some_rows(VECTORS, end_row - row,
                                       rows + row * LEFT_ROW_STRIDE + k * LEFT_DEPTH_STRIDE,
                                       LEFT_ROW_STRIDE, LEFT_DEPTH_STRIDE, panel, depth, ahead, k > 0, sums);
            if (!last) continue;
            ROLLED for (int r = 0; r < count; r++)
                finish_row(ARGUMENTS, sums + r * VECTORS, batch * M + row + r, 0, first_column, N);
        }
    }
}
