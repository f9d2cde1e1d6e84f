// Handing a tile's sums to the epilogue.

#include "cpu/finish.cl"
#include "cpu/microkernel.cl"

// Inlined, the constants of exp, erf and tanh can push the tile's sums out of the registers.
#if LONG_EPILOGUE
#define FINISH_INLINING __attribute__((noinline))
#else
#define FINISH_INLINING inline __attribute__((always_inline))
#endif

// One row of a panel that starts at column `start` of the `columns` that follow `base`.
static FINISH_INLINING void finish_row(PARAMETERS, wordv *sums, long row, long base, long start,
                                       long columns) {
#if QUADS
    UNROLL for (int v = 0; v < VECTORS; v++)
        sums[v] -= DATA_ZERO(row) * VECTOR(vload)(v, column_sums + base + start);
#endif
    int last_width = columns % PANEL_WIDTH;
    int width = last_width == 0 || start + PANEL_WIDTH <= columns ? PANEL_WIDTH : last_width;
    if (last_width != 0 && last_width < WIDTH && width == last_width) {
        finish_lanes(ARGUMENTS, sums[0], row, base + start, last_width);
        return;
    }
    for (int column = 0; column < width; column += WIDTH) {
        // A last vector that would be partial steps back, and repeats a few columns.
        int first = last_width % WIDTH == 0 ? column : min(column, width - WIDTH);
        FINISH(VECTOR(vload)(0, (const word *)sums + first), row, base + start + first);
    }
}

// A tile touches a few lines of each of several rows, which the processor does not foresee.
INLINE void prefetch_tile(PARAMETERS, long row, int count, long column) {
    ROLLED for (int r = 0; r < count; r++)
        UNROLL for (int offset = 0; offset < PANEL_WIDTH; offset += 16) {
            PREFETCH_FINISH(row + r, column + offset);
        }
}
