// The gradient of a convolution for its filters.
//
// For each tap, it is a product of the input's channels by the delta's features, over all output
// pixels. A tile is some channels at one tap, and runs along one line of the delta at a time. The
// delta is packed here, LINES lines at once, and shared by all tiles of the task.

#include "cpu/finish_tile.cl"
#include "cpu/panel.cl"
#include "cpu/window.cl"

#define PANELS CEIL_DIVIDE(FEATURES, PANEL_WIDTH)

// Add one packed line of the delta to the tile whose channel block and tap are in `at`.
INLINE void add_line(PARAMETERS, floatv sums[ROWS][VECTORS], Pixel at, long line,
                     const floatv *panel) {
    long y = SOURCE(line % OUT_Y, at.y, Y), start = SOURCE(0, at.x, X);
    if (!INSIDE(y, IN_Y)) return;
    long skipped = first_tap_from(start, STRIDE_X, 0);
    const global float *pixel = input + INPUT_OFFSET(line / OUT_Y, y, start + skipped * STRIDE_X);
    const global float *left[ROWS];
    UNROLL for (int r = 0; r < ROWS; r++)
        left[r] = pixel + LESSER(at.image * ROWS + r, CHANNELS - 1) * INPUT_CHANNEL_STRIDE;
    tile_accumulate(ROWS, VECTORS, sums, left, STRIDE_X * INPUT_PIXEL_STRIDE,
                    panel + skipped * VECTORS, taps_within(start, OUT_X, STRIDE_X, 0, IN_X), 0);
}

kernel TASK void filter_gradient(PARAMETERS) {
    long task = get_global_id(0), block = task / PANELS, feature = task % PANELS * PANEL_WIDTH;
    long all_tiles = CEIL_DIVIDE(CHANNELS, ROWS) * TAPS;
    long first_tile = SHARE_START(all_tiles, block, BLOCKS);
    int tiles = SHARE_START(all_tiles, block + 1, BLOCKS) - first_tile;
    floatv kept[MOST_TILES][ROWS * VECTORS], panels[LINES][OUT_X * VECTORS];
    floatv totals[LONG_SUM ? MOST_TILES : 1][ROWS * VECTORS];
    if (LONG_SUM) ROLLED for (int tile = 0; tile < tiles; tile++) clear_totals(ROWS, totals[tile]);

    ROLLED for (long first_line = 0; first_line < IMAGES * OUT_Y; first_line += LINES) {
        int lines = LESSER(LINES, IMAGES * OUT_Y - first_line);
        ROLLED for (int i = 0; i < lines; i++) {
            Matrix line = {delta + LINE_OFFSET(first_line + i), DELTA_PIXEL_STRIDE,
                           DELTA_FEATURE_STRIDE};
            pack_panel(panels[i], from_element(line, 0, feature), OUT_X, FEATURES - feature);
        }
        ROLLED for (int tile = 0; tile < tiles; tile++) {
            floatv sums[ROWS][VECTORS];
            if (first_line == 0) tile_clear(ROWS, VECTORS, sums);
            else tile_load(ROWS, VECTORS, sums, kept[tile]);
            Pixel at = pixel_at(first_tile + tile, 1, TAPS_Y, TAPS_X);
            ROLLED for (int i = 0; i < lines; i++)
                add_line(ARGUMENTS, sums, at, first_line + i, panels[i]);
            if (LONG_SUM) tile_carry(ROWS, VECTORS, sums, totals[tile]);
            tile_store(ROWS, VECTORS, sums, kept[tile]);
        }
    }
    ROLLED for (int tile = 0; tile < tiles; tile++) {
        long channel = (first_tile + tile) / TAPS * ROWS, tap = (first_tile + tile) % TAPS;
        if (LONG_SUM) add_totals(ROWS, kept[tile], totals[tile]);
        finish_rows(ARGUMENTS, kept[tile], LESSER(ROWS, CHANNELS - channel), channel * TAPS + tap,
                    TAPS, 0, feature, FEATURES);
    }
}
