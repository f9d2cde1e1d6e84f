// A linear layer on constant weights, M x K by K x N, with a norm before it and a gate after it.
//
// One kernel and one copy of the weights serve every M: a token, a small batch and a prompt. A task
// takes a block of rows and a share of the columns. It first stages its rows, which for a token is
// far cheaper to repeat in each task than to launch apart. Then it streams VECTORS panels of
// weights at a time past them.

#include "cpu/finish.cl"
#include "cpu/projection_input.cl"
#include "cpu/projection_tiles.cl"

// With a gate, the panels of the two halves take turns, and a pair gives one vector of results.
#define PAIR (GATED ? 2 : 1)
#define UNITS CEIL_DIVIDE(N, WIDTH)

INLINE void finish_unit(PARAMETERS, const floatv *sums, long row, long column) {
    floatv value = sums[0];
    const int lanes = LANES(column, N);
#if GATED
    floatv linear = sums[1];
#if HAS_BIAS
    value += load_lanes(bias + GATE_IS_LAST * N + column, 1, lanes);
    linear += load_lanes(bias + !GATE_IS_LAST * N + column, 1, lanes);
#endif
    value = ACTIVATION(value) * linear;
#endif
    finish_lanes(ARGUMENTS, value, row, column, lanes);
}

// Not inlined, or the epilogue's constants would take the tiles' registers.
static __attribute__((noinline)) void finish_rows(PARAMETERS, const floatv *sums, long first_row,
                                                  int rows, long first_unit, int units) {
    ROLLED for (int r = 0; r < rows; r++)
        ROLLED for (int u = 0; u < units; u++)
            finish_unit(ARGUMENTS, sums + r * VECTORS + u * PAIR, first_row + r,
                        (first_unit + u) * WIDTH);
}

kernel TASK void projection(PARAMETERS) {
    const long task = get_global_id(0), share = task % SHARES;
    const long first_row = task / SHARES * TASK_ROWS;
    const int rows = LESSER(TASK_ROWS, M - first_row);
    // Rows that fill a tile make whole tiles matter more than even shares.
    const int step = rows < ROWS ? 1 : VECTORS / PAIR;
    const long steps = CEIL_DIVIDE(UNITS, step), first = SHARE_START(steps, share, SHARES) * step;
    const long end = LESSER(UNITS, SHARE_START(steps, share + 1, SHARES) * step);
    if (first >= end) return;

    global float *own = staged + task * TASK_ROWS * PITCH;
    prefetch_start(weights + first * PAIR * PANEL_BYTES);
    ROLLED for (int r = 0; r < rows; r++) stage_row(ARGUMENTS, first_row + r, own + r * PITCH);

    floatv sums[MOST_ROWS * VECTORS];
    ROLLED for (long unit = first; unit < end; unit += VECTORS / PAIR) {
        const int units = LESSER(VECTORS / PAIR, end - unit);
        Panel panels[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++)
            panels[v] = weights + (unit * PAIR + min(v, units * PAIR - 1)) * PANEL_BYTES;
        multiply_rows(rows, own, panels, sums);
        finish_rows(ARGUMENTS, sums, first_row, rows, unit, units);
    }
}
