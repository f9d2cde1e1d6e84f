// x is (outer, EXTENT, INNER) and y is (outer, PICKS, INNER).
// A work-item fills SPAN elements of y. It divides once, and then counts on from slice to slice.
#include "portable/vectors.cl"
#include "portable/indices.cl"

VECTORISED kernel void gather(PARAMETERS) {
    if (get_global_id(0) * SPAN >= COUNT)
        return;
    INDEX at = get_global_id(0) * SPAN;
    const INDEX end = at + min((INDEX)SPAN, (INDEX)COUNT - at);
    INDEX column = at % INNER, pick = at / INNER % PICKS, outer = at / INNER / PICKS;
    // Single elements go a row at a time, in a loop with one test for each.
    for (; INNER == 1 && at < end; pick = 0, outer++) {
        for (const INDEX stop = at + min(end - at, PICKS - pick); at < stop; at++, pick++) {
            const INDEX index = checked_index(ARGUMENTS, LOAD_INDICES(pick), EXTENT);
            if (index < 0)
                return;
            STORE_Y(at, LOAD_X(outer * EXTENT + index));
        }
    }
    while (at < end) {
        const INDEX index = checked_index(ARGUMENTS, LOAD_INDICES(pick), EXTENT);
        if (index < 0)
            return;
        const INDEX source = (outer * EXTENT + index) * INNER + column;
        const INDEX count = min((INDEX)INNER - column, end - at);
        for (INDEX done = 0; done < count; done += WIDTH)
            STOREV_Y(at + done, LOADV_X(source + done));
        at += count;
        column = 0;
        if (++pick == PICKS) {
            pick = 0;
            outer++;
        }
    }
}
