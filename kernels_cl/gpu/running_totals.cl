// The second half: each work-item takes in the totals of the stretches before its own, and then
// walks that.
#include "gpu/stretches.cl"

kernel void running_totals(PARAMETERS) {
    const INDEX item = get_global_id(0), row = item / STRETCHES, first = item % STRETCHES * STRETCH;
    if (row >= ROWS) return;
    Running running = start_running();
    for (INDEX earlier = row * STRETCHES; earlier < item; earlier++) {
        take_in(&running, ROW_RUN - 1, LOAD_TOTALS(earlier));  // each carried at once
        running.power += LOAD_POWERS(earlier);
    }
    for (INDEX count = first; count < min(first + STRETCH, LENGTH); count++) {
        const DATA_TYPE before = so_far(running);
        take_in(&running, count, LOAD_DATA(DATA_AT(row, AT(count))));
        STORE_RESULT(EXCLUSIVE ? before : so_far(running), row, AT(count));
    }
}
