// The first half of a running total of long rows: the total of each stretch alone.
#include "gpu/stretches.cl"

kernel void stretch_totals(PARAMETERS) {
    const INDEX item = get_global_id(0), row = item / STRETCHES, first = item % STRETCHES * STRETCH;
    if (row >= ROWS) return;
    Running running = start_running();
    for (INDEX count = first; count < min(first + STRETCH, LENGTH); count++)
        take_in(&running, count, LOAD_DATA(DATA_AT(row, AT(count))));
    STORE_TOTALS(item, running.total + running.part);
    STORE_POWERS(item, running.power);
}
