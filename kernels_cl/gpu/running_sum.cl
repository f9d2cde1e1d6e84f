// Running sums, with one team a row. Each member adds up a stretch of the row, learns the sum of
// the stretches before it, and then walks its own again.
#include "gpu/team.cl"

#define AT(count) (REVERSE ? LENGTH - 1 - (count) : (count))

TEAM_KERNEL void running_sum(PARAMETERS) {
    local float shared[GROUP];
    const INDEX row = TEAM_ID, stretch = CEIL_DIV(LENGTH, TEAM), first = MEMBER * stretch;
    const INDEX end = row < ROWS ? min(first + stretch, LENGTH) : 0;

    Folding own = start_folding(SUM, 0.0f), running = own;
    for (INDEX count = first; count < end; count++)
        fold_in(SUM, &own, LOAD_DATA(DATA_AT(row, AT(count))));
    shared[ITEM] = folded_so_far(SUM, own);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int back = MEMBER; back > 0; back--) {
        running.part += shared[ITEM - back * MEMBER_STEP];
        CARRY(float, running.total, running.part);
    }
    for (INDEX count = first; count < end; count++) {
        const float before = folded_so_far(SUM, running);
        fold_in(SUM, &running, LOAD_DATA(DATA_AT(row, AT(count))));
        STORE_RESULT(EXCLUSIVE ? before : folded_so_far(SUM, running), row, AT(count));
    }
}
