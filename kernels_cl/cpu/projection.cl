// A linear layer on constant weights, M x K by K x N, with a norm before it and a gate after it.
//
// One kernel and one copy of the weights serve every M: a token, a small batch and a prompt. A task
// takes a block of rows and a share of the columns. It first stages its rows, which for a token is
// far cheaper to repeat in each task than to launch apart. Then it streams its weights past
// them, from several places at once: one stream alone gets only part of a core's bandwidth.

#include "cpu/finish.cl"
#include "cpu/projection_input.cl"
#include "cpu/projection_tiles.cl"

// A *unit* is one vector of the result's columns. With a gate it takes a panel from each half.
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
                                                  int rows, long first, long stride, long end) {
    ROLLED for (int r = 0; r < rows; r++)
        ROLLED for (long unit = first, v = 0; unit < end; unit += stride, v += PAIR)
            finish_unit(ARGUMENTS, sums + r * VECTORS + v, first_row + r, unit * WIDTH);
}

// The panels of every `stride`th unit from `first` on. The first stands in for any past the `end`.
INLINE void find_panels(Panel panels[STREAMS], Panel start, long first, long stride, long end) {
    UNROLL for (int v = 0; v < STREAMS; v++) {
        const long unit = first + v / PAIR * stride;
        panels[v] = start + ((v % PAIR ^ GATE_IS_LAST) * UNITS + (unit < end ? unit : first)) *
                                PANEL_BYTES;
    }
}

kernel TASK void projection(PARAMETERS) {
    const long task = get_global_id(0), share = task % SHARES;
    const long first_row = task / SHARES * TASK_ROWS;
    const int rows = LESSER(TASK_ROWS, M - first_row);
    // Few rows wait for memory, so their shares must be even. Many need whole tiles.
    const int step = TASK_ROWS < ROWS ? 1 : VECTORS / PAIR;
    const long steps = CEIL_DIVIDE(UNITS, step), first = SHARE_START(steps, share, SHARES) * step;
    const long end = LESSER(UNITS, SHARE_START(steps, share + 1, SHARES) * step);
    if (first >= end) return;
    const long stride = CEIL_DIVIDE(end - first, (M == 1 ? STREAMS : VECTORS) / PAIR);

    Panel panels[STREAMS];
    find_panels(panels, weights, first, stride, end);
    prefetch_starts(panels);
    global float *own = staged + task * TASK_ROWS * PITCH;
    ROLLED for (int r = 0; r < rows; r++) stage_row(ARGUMENTS, first_row + r, own + r * PITCH);

    floatv sums[MOST_ROWS * VECTORS];
    ROLLED for (long unit = first; unit < first + stride; unit++) {
        find_panels(panels, weights, unit, stride, end);
        if (M == 1) multiply_tile(1, STREAMS, own, panels, sums);
        else multiply_rows(rows, own, panels, sums);
        finish_rows(ARGUMENTS, sums, first_row, rows, unit, stride, end);
    }
}
