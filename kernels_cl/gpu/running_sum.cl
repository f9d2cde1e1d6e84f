// Running sums, with one team a row. Each member adds up a stretch of the row, learns the sum of
// the stretches before it, and then walks its own again.
#include "gpu/team.cl"

#define AT(count) (REVERSE ? LENGTH - 1 - (count) : (count))

TEAM_KERNEL void running_sum(PARAMETERS) {
    local float shared[GROUP];
    const INDEX row = TEAM_ID, stretch = CEIL_DIV(LENGTH, TEAM), first = MEMBER * stretch;
    const INDEX end = row < ROWS ? min(first + stretch, LENGTH) : 0;

    float own = 0.0f;
    for (INDEX count = first; count < end; count++) own += LOAD_DATA(DATA_AT(row, AT(count)));
    shared[ITEM] = own;
    barrier(CLK_LOCAL_MEM_FENCE);

    float total = 0.0f;
    for (int back = MEMBER; back > 0; back--) total += shared[ITEM - back * MEMBER_STEP];
    for (INDEX count = first; count < end; count++) {
        const float before = total;
        total += LOAD_DATA(DATA_AT(row, AT(count)));
        STORE_RESULT(EXCLUSIVE ? before : total, row, AT(count));
    }
}
