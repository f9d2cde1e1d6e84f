// Direct convolution, grouped or not, and its transpose, as a product that is never written out.
//
// A tile's rows are output pixels and its columns are features. For each tap of the window, each
// row points at the channels of one input pixel, or at zeros where that lies in the padding.
// Weights are packed as [group][panel][tap][RUN]. RUN is the group's channels, or those of a whole
// line of taps where they follow each other in the input.
//
// In a transposed convolution the input's pixels are SPACING apart, with zeros between. Output
// pixels that far apart use the same taps. Each such *phase* is a product of its own, so that none
// of those zeros is multiplied.

#include "cpu/finish_tile.cl"
#include "cpu/window.cl"

#define PANELS CEIL_DIVIDE(FEATURES, PANEL_WIDTH)

#define SPACING(AXIS) SPACING_##AXIS
#define USES_TAP(at, tap, AXIS) (SOURCE(at, tap, AXIS) % SPACING(AXIS) == 0)
#define POSITION(at, tap, AXIS) (SOURCE(at, tap, AXIS) / SPACING(AXIS))
#define PHASES (SPACING(Z) * SPACING(Y) * SPACING(X))
#define PHASE_EXTENT(start, AXIS) CEIL_DIVIDE(OUT_##AXIS - (start), SPACING(AXIS))

// The output pixel in row `row` of the phase that starts at pixel `phase`.
INLINE Pixel output_pixel(PARAMETERS, long row, Pixel phase) {
    Pixel p = pixel_at(row, PHASE_EXTENT(phase.z, Z), PHASE_EXTENT(phase.y, Y), PHASE_EXTENT(phase.x, X));
    return (Pixel){p.image, p.z * SPACING(Z) + phase.z, p.y * SPACING(Y) + phase.y,
                   p.x * SPACING(X) + phase.x};
}

INLINE void convolve_tile(PARAMETERS, int rows, int count, long row, Pixel phase, const global word *channels,
                          const global wordv *panel,
                          Lookahead *ahead, wordv *kept) {
    wordv sums[ROWS][VECTORS];
    const global word *left[ROWS];
    tile_clear(rows, VECTORS, sums);
#if POINTWISE
    EACH_ROW(r) left[r] = channels + INPUT_PIXEL(row + min(r, count - 1));
    tile_accumulate(rows, VECTORS, sums, left, 1, panel, RUN, ahead);
#else
    Pixel pixels[ROWS];
    EACH_ROW(r) pixels[r] = output_pixel(ARGUMENTS, row + min(r, count - 1), phase);
    ROLLED for (int tap_z = 0; tap_z < TAPS_Z; tap_z++)
    ROLLED for (int tap_y = 0; tap_y < TAPS_Y; tap_y++)
    ROLLED for (int tap_x = 0; tap_x < TAPS_X; tap_x++, panel += RUN * VECTORS) {
        if (!USES_TAP(phase.z, tap_z, Z) || !USES_TAP(phase.y, tap_y, Y) || !USES_TAP(phase.x, tap_x, X))
            continue;
        EACH_ROW(r) {
            long z = POSITION(pixels[r].z, tap_z, Z), y = POSITION(pixels[r].y, tap_y, Y);
            long x = POSITION(pixels[r].x, tap_x, X);
            bool inside = !PADDED || (INSIDE(z, IN_Z) & INSIDE(y, IN_Y) & INSIDE(x, IN_X));
            left[r] = inside ? channels + INPUT_PIXEL(PIXEL_INDEX(pixels[r].image, z, y, x, IN)) : (const global word *)zeros;
        }
        tile_accumulate(rows, VECTORS, sums, left, 1, panel, RUN, ahead);
    }
#endif
    tile_store(rows, VECTORS, sums, kept);
}

kernel TASK void conv(PARAMETERS) {
    long task = get_global_id(0);
    long panel_index = task % (GROUPS * PANELS), group = panel_index / PANELS;
    task /= GROUPS * PANELS;
    Pixel phase = pixel_at(task % PHASES, SPACING(Z), SPACING(Y), SPACING(X));
    long block = task / PHASES;
    long total = IMAGES * PHASE_EXTENT(phase.z, Z) * PHASE_EXTENT(phase.y, Y) * PHASE_EXTENT(phase.x, X);
    long tiles = CEIL_DIVIDE(total, ROWS);
    long first_row = SHARE_START(tiles, block, BLOCKS) * ROWS;
    long end_row = LESSER(total, SHARE_START(tiles, block + 1, BLOCKS) * ROWS);
    if (first_row >= end_row) return;

    long first_feature = panel_index % PANELS * PANEL_WIDTH;
    const global wordv *panel = (const global wordv *)weights + panel_index * TAPS * RUN * VECTORS;
    Lookahead ahead = look_ahead(panel + TAPS * RUN * VECTORS, CEIL_DIVIDE(end_row - first_row, ROWS));
    const global word *channels = (const global word *)input + group * CHANNELS;

    ROLLED for (long row = first_row, count; row < end_row; row += count) {
        wordv kept[ROWS * VECTORS];
        count = end_row - row >= ROWS ? ROWS : LESSER(end_row - row, EDGE_ROWS);
        if (PHASES == 1) prefetch_tile(ARGUMENTS, row, count, group * FEATURES + first_feature);
        if (count == ROWS) convolve_tile(ARGUMENTS, ROWS, ROWS, row, phase, channels, panel, &ahead, kept);
        else convolve_tile(ARGUMENTS, EDGE_ROWS, count, row, phase, channels, panel, &ahead, kept);
        ROLLED for (int r = 0; r < count; r++) {
            Pixel p = output_pixel(ARGUMENTS, row + r, phase);
            long index = PHASES > 1 ? PIXEL_INDEX(p.image, p.z, p.y, p.x, OUT) : row + r;
            finish_row(ARGUMENTS, kept + r * VECTORS, index, group * FEATURES, first_feature, FEATURES);
        }
    }
}
