// Handing a tile's sums to the epilogue.

#include "cpu/finish.cl"
#include "cpu/microkernel.cl"

// Inlined, the constants of exp, erf and tanh can push the tile's sums out of the registers.
#if LONG_EPILOGUE
#define FINISH_INLINING __attribute__((noinline))
#else
#define FINISH_INLINING inline __attribute__((always_inline))
#endif

// Quads are multiplied with the data's zero point still in them.
#if QUADS
#define CENTRED(sums, row, column) \
    ((sums) - DATA_ZERO(row) * VECTOR(vload)(0, column_sums + (column)))
#else
#define CENTRED(sums, row, column) (sums)
#endif

// One row of a panel that starts at column `start` of the `columns` that follow `base`.
INLINE void finish_row(PARAMETERS, const wordv *sums, long row, long base, long start,
                       long columns) {
    int last_width = columns % PANEL_WIDTH;
    int width = last_width == 0 || start + PANEL_WIDTH <= columns ? PANEL_WIDTH : last_width;
    if (last_width != 0 && last_width < WIDTH && width == last_width) {
        finish_lanes(ARGUMENTS, CENTRED(sums[0], row, base + start), row, base + start, last_width);
        return;
    }
    for (int column = 0; column < width; column += WIDTH) {
        // A last vector that would be partial steps back, and repeats a few columns.
        int first = last_width % WIDTH == 0 ? column : min(column, width - WIDTH);
        wordv vector = VECTOR(vload)(0, (const word *)sums + first);
        FINISH(CENTRED(vector, row, base + start + first), row, base + start + first);
    }
}

// The `count` rows of a stored tile, which lie `step` apart in the output.
static FINISH_INLINING void finish_rows(PARAMETERS, const wordv *sums, int count, long row,
                                        long step, long base, long start, long columns) {
    ROLLED for (int r = 0; r < count; r++)
        finish_row(ARGUMENTS, sums + r * VECTORS, row + r * step, base, start, columns);
}

// A tile touches a few lines of each of several rows, which the processor does not foresee.
INLINE void prefetch_tile(PARAMETERS, long row, int count, long column) {
    ROLLED for (int r = 0; r < count; r++)
        UNROLL for (int offset = 0; offset < PANEL_WIDTH; offset += PREFETCH_COLUMNS) {
            PREFETCH_FINISH(row + r, column + offset);
        }
}
