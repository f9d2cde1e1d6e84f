// Reads a buffer `repeats` times over, in four streams a work-item.
// Defines: VECTOR; STEPS, the length of a stream; ITEM_STRIDE and STEP_STRIDE. A CPU wants each
// work-item to have a run of its own, and a GPU wants neighbouring work-items side by side.

__attribute__((vec_type_hint(VECTOR)))
kernel void peak_bandwidth(global const VECTOR *values, global VECTOR *totals, const int repeats) {
    VECTOR first = 0.0f, second = 0.0f, third = 0.0f, fourth = 0.0f;
    for (int repeat = 0; repeat < repeats; repeat++) {
        // The shift gives 0, but no compiler knows that: it would keep short streams in registers.
        global const VECTOR *own = values + get_global_id(0) * ITEM_STRIDE + (repeat >> 30);
        for (int step = 0; step < STEPS; step++) {
            first += own[step * STEP_STRIDE];
            second += own[(step + STEPS) * STEP_STRIDE];
            third += own[(step + 2 * STEPS) * STEP_STRIDE];
            fourth += own[(step + 3 * STEPS) * STEP_STRIDE];
        }
    }
    totals[get_global_id(0)] = first + second + third + fourth;
}
