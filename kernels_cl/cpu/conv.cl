// Direct convolution, grouped or not, and its transpose, as an implicit GEMM.
//
// A tile's rows are output pixels and its columns are features. For each tap of the window, each
// row points at the channels of one input pixel, or at zeros where that lies in the padding.
// Weights are packed as [group][panel][tap][RUN]. RUN is the group's channels, or those of a whole
// line of taps where they follow each other in the input.
//
// A task takes a block of rows through TASK_PANELS panels. With one, the panel stays in the cache
// while the rows stream past it, in PARTS along the depth if it is too large. With all of them,
// each tile's rows are read once, and its results are written in the order in which they lie.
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

// A part is a line of taps, or a piece of the RUN if there is only one line.
#define LINES (TAPS_Z * TAPS_Y)
#define PART_LINES (LINES > 1 ? LINES / PARTS : 1)
#define PART_RUN (LINES > 1 ? RUN : RUN / PARTS)
#define PART_VECTORS (TAPS * RUN / PARTS * VECTORS)

// Add the `length` words that each row of the tile points at.
#if LONG_SUM
#define ADD_RUN(length) \
    tile_accumulate_runs(rows, VECTORS, sums, left, 1, panel, length, ahead, totals, &terms)
#else
#define ADD_RUN(length) tile_accumulate(rows, VECTORS, sums, left, 1, panel, length, ahead)
#endif

// The output pixels of a tile. Rows past `count` repeat the last.
INLINE void tile_pixels(PARAMETERS, int rows, int count, long row, Pixel phase, Pixel *pixels) {
    Pixel p = output_pixel(ARGUMENTS, row, phase);
    EACH_ROW(r) {
        pixels[r] = p;
        if (r + 1 >= count) continue;
        p.x += SPACING_X;
        if (!WHOLE_LINES && p.x >= OUT_X) p = output_pixel(ARGUMENTS, row + r + 1, phase);
    }
}

// Whether no window of the tile meets padding along X.
INLINE bool is_within_lines(PARAMETERS, int rows, const Pixel *pixels) {
    bool is_within = true;
    EACH_ROW(r) {
        long x = SOURCE(pixels[r].x, 0, X);
        if (!WHOLE_LINES || r == 0 || r == rows - 1) is_within &= x >= 0 & x + TAPS_X <= IN_X;
    }
    return is_within;
}

INLINE void convolve_tile(PARAMETERS, int rows, int count, long row, Pixel phase, int part,
                          const global word *channels, const global wordv *panel, Lookahead *ahead,
                          wordv *kept) {
    wordv sums[ROWS][VECTORS], totals[ROWS * VECTORS];
    const int vectors = VECTORS;
    int terms = 0;
    const global word *left[ROWS];
    tile_clear(rows, VECTORS, sums);
    if (LONG_SUM) clear_totals(rows, totals);
    if (LINES == 1) channels += part * PART_RUN;
#if POINTWISE
    EACH_ROW(r) left[r] = channels + INPUT_PIXEL(row + min(r, count - 1));
    ADD_RUN(PART_RUN);
#else
    Pixel pixels[ROWS];
    tile_pixels(ARGUMENTS, rows, count, row, phase, pixels);
    // Away from the padding, a line of taps that follow each other is one run.
    const int span = ADJACENT_TAPS && is_within_lines(ARGUMENTS, rows, pixels) ? TAPS_X : 1;
    const int first_line = LINES > 1 ? part * PART_LINES : 0;
    ROLLED for (int line = first_line; line < first_line + PART_LINES; line++)
    ROLLED for (int x = 0; x < TAPS_X; x += span, panel += span * PART_RUN * VECTORS) {
        const int z = line / TAPS_Y, y = line % TAPS_Y;
        if (USES_TAP(phase.z, z, Z) && USES_TAP(phase.y, y, Y) && USES_TAP(phase.x, x, X)) {
            EACH_ROW(r) left[r] = tapped(ARGUMENTS, channels, pixels[r], (Pixel){0, z, y, x});
            ADD_RUN(span * PART_RUN);
        }
    }
#endif
    if (part > 0) EACH_ROW(r) EACH_VECTOR(v) sums[r][v] += kept[r * VECTORS + v];
    tile_store(rows, VECTORS, sums, kept);
    if (LONG_SUM) add_totals(rows, kept, totals);
}

kernel TASK void conv(PARAMETERS) {
    const long tasks_a_piece = GROUPS * PANELS / TASK_PANELS;
    long first_panel = get_global_id(0) % tasks_a_piece * TASK_PANELS;
    long piece = get_global_id(0) / tasks_a_piece, block = piece / PHASES;
    Pixel phase = pixel_at(piece % PHASES, SPACING_Z, SPACING_Y, SPACING_X);
    long rows =
        IMAGES * PHASE_EXTENT(phase.z, Z) * PHASE_EXTENT(phase.y, Y) * PHASE_EXTENT(phase.x, X);
    long first_row = block_start(rows, block, BLOCKS);
    long end_row = block_start(rows, block + 1, BLOCKS);
    if (first_row == end_row) return;

    // Sums wait here between the parts, and for the epilogue.
    wordv all_kept[(PARTS > 1 ? MOST_TILES : 1) * ROWS * VECTORS];
    ROLLED for (int part = 0; part < PARTS; part++) {
        const global wordv *panels = (const global wordv *)weights + part * PART_VECTORS;
        Lookahead next =
            look_ahead(panels + (first_panel * PARTS + 1) * PART_VECTORS, end_row - first_row);
        Lookahead *ahead = CACHED_WEIGHTS && !POINTWISE ? 0 : &next;
        ROLLED for (long row = first_row, count; row < end_row; row += count) {
            wordv *kept = PARTS > 1 ? all_kept + (row - first_row) * VECTORS : all_kept;
            count = tile_rows(end_row - row);
            if (CACHED_WEIGHTS)
                next = look_ahead_at_rows(input + INPUT_PIXEL(row + ROWS), PIXEL_PITCH,
                                          TASK_PANELS * RUN);
            ROLLED for (long index = first_panel; index < first_panel + TASK_PANELS; index++) {
                long group = index / PANELS, base = group * FEATURES;
                long feature = index % PANELS * PANEL_WIDTH;
                const global word *channels = input + group * CHANNELS;
                const global wordv *panel = panels + index * PARTS * PART_VECTORS;
                if (PHASES == 1 && part == PARTS - 1)
                    prefetch_tile(ARGUMENTS, row, count, base + feature);
                if (count == ROWS || !HAS_EDGE)
                    convolve_tile(ARGUMENTS, ROWS, ROWS, row, phase, part, channels, panel, ahead,
                                  kept);
                else
                    convolve_tile(ARGUMENTS, EDGE_ROWS, count, row, phase, part, channels, panel,
                                  ahead, kept);
                if (part < PARTS - 1) continue;
                if (PHASES == 1)
                    finish_rows(ARGUMENTS, kept, count, row, 1, base, feature, FEATURES);
                else ROLLED for (int r = 0; r < count; r++) {
                    Pixel p = output_pixel(ARGUMENTS, row + r, phase);
                    long at = PIXEL_INDEX(p.image, p.z, p.y, p.x, OUT);
                    finish_rows(ARGUMENTS, kept + r * VECTORS, 1, at, 0, base, feature, FEATURES);
                }
            }
        }
    }
}
