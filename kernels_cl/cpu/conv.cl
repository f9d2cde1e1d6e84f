// Direct convolution, grouped or not, and its transpose, as an implicit GEMM.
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

#define USES_TAP(at, tap, AXIS) (SOURCE(at, tap, AXIS) % SPACING_##AXIS == 0)
#define POSITION(at, tap, AXIS) (SOURCE(at, tap, AXIS) / SPACING_##AXIS)
#define PHASES (SPACING_Z * SPACING_Y * SPACING_X)
#define PHASE_EXTENT(start, AXIS) CEIL_DIVIDE(OUT_##AXIS - (start), SPACING_##AXIS)

// The output pixel in row `row` of the phase that starts at pixel `phase`.
INLINE Pixel output_pixel(PARAMETERS, long row, Pixel phase) {
    Pixel p = pixel_at(row, PHASE_EXTENT(phase.z, Z), PHASE_EXTENT(phase.y, Y),
                       PHASE_EXTENT(phase.x, X));
    return (Pixel){p.image, p.z * SPACING_Z + phase.z, p.y * SPACING_Y + phase.y,
                   p.x * SPACING_X + phase.x};
}

// The channels that one tap of the window at an output pixel meets.
INLINE const global word *tapped(PARAMETERS, const global word *channels, Pixel at, Pixel tap) {
    long z = POSITION(at.z, tap.z, Z), y = POSITION(at.y, tap.y, Y), x = POSITION(at.x, tap.x, X);
    bool inside = !PADDED || (INSIDE(z, IN_Z) & INSIDE(y, IN_Y) & INSIDE(x, IN_X));
    const global word *pixel = channels + INPUT_PIXEL(PIXEL_INDEX(at.image, z, y, x, IN));
    return inside ? pixel : (const global word *)zeros;
}

// Add the RUN that each row of the tile points at.
#if LONG_SUM
#define ADD_RUN() \
    tile_accumulate_runs(rows, VECTORS, sums, left, 1, panel, RUN, ahead, totals, &terms)
#else
#define ADD_RUN() tile_accumulate(rows, VECTORS, sums, left, 1, panel, RUN, ahead)
#endif

INLINE void convolve_tile(PARAMETERS, int rows, int count, long row, Pixel phase,
                          const global word *channels, const global wordv *panel, Lookahead *ahead,
                          wordv *kept) {
    wordv sums[ROWS][VECTORS], totals[ROWS * VECTORS];
    int terms = 0;
    const global word *left[ROWS];
    tile_clear(rows, VECTORS, sums);
    if (LONG_SUM) clear_totals(rows, totals);
#if POINTWISE
    EACH_ROW(r) left[r] = channels + INPUT_PIXEL(row + min(r, count - 1));
    ADD_RUN();
#else
    Pixel pixels[ROWS];
    EACH_ROW(r) pixels[r] = output_pixel(ARGUMENTS, row + min(r, count - 1), phase);
    ROLLED for (int z = 0; z < TAPS_Z; z++)
    ROLLED for (int y = 0; y < TAPS_Y; y++)
    ROLLED for (int x = 0; x < TAPS_X; x++, panel += RUN * VECTORS) {
        if (USES_TAP(phase.z, z, Z) && USES_TAP(phase.y, y, Y) && USES_TAP(phase.x, x, X)) {
            EACH_ROW(r) left[r] = tapped(ARGUMENTS, channels, pixels[r], (Pixel){0, z, y, x});
            ADD_RUN();
        }
    }
#endif
    tile_store(rows, VECTORS, sums, kept);
    if (LONG_SUM) add_totals(rows, kept, totals);
}

kernel TASK void conv(PARAMETERS) {
    long panel_index = get_global_id(0) % (GROUPS * PANELS), group = panel_index / PANELS;
    long piece = get_global_id(0) / (GROUPS * PANELS), block = piece / PHASES;
    Pixel phase = pixel_at(piece % PHASES, SPACING_Z, SPACING_Y, SPACING_X);
    long rows =
        IMAGES * PHASE_EXTENT(phase.z, Z) * PHASE_EXTENT(phase.y, Y) * PHASE_EXTENT(phase.x, X);
    long first_row = block_start(rows, block, BLOCKS);
    long end_row = block_start(rows, block + 1, BLOCKS);
    if (first_row == end_row) return;

    long base = group * FEATURES, feature = panel_index % PANELS * PANEL_WIDTH;
    const global word *channels = input + group * CHANNELS;
    const global wordv *panel = (const global wordv *)weights + panel_index * TAPS * RUN * VECTORS;
    Lookahead ahead = look_ahead(panel + TAPS * RUN * VECTORS, end_row - first_row);

    ROLLED for (long row = first_row, count; row < end_row; row += count) {
        wordv kept[ROWS * VECTORS];
        count = tile_rows(end_row - row);
        if (PHASES == 1) prefetch_tile(ARGUMENTS, row, count, base + feature);
        if (count == ROWS)
            convolve_tile(ARGUMENTS, ROWS, ROWS, row, phase, channels, panel, &ahead, kept);
        else
            convolve_tile(ARGUMENTS, EDGE_ROWS, count, row, phase, channels, panel, &ahead, kept);
        ROLLED for (int r = 0; r < count; r++) {
            Pixel p = output_pixel(ARGUMENTS, row + r, phase);
            long index = PHASES > 1 ? PIXEL_INDEX(p.image, p.z, p.y, p.x, OUT) : row + r;
            finish_row(ARGUMENTS, kept + r * VECTORS, index, base, feature, FEATURES);
        }
    }
}
