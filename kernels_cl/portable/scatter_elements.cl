// The indices and the updates are (outer, PICKS, INNER), and y is a copy of the data.
// One work-item owns a line of y and takes its updates in order, so repeats need no atomics.
#include "portable/indices.cl"

kernel void scatter_elements(PARAMETERS) {
    const INDEX line = get_global_id(0);
    if (line >= LINES)
        return;
    const INDEX outer = line / INNER, inner = line % INNER;
    for (INDEX pick = 0; pick < PICKS; pick++) {
        const INDEX at = (outer * PICKS + pick) * INNER + inner;
        const INDEX index = checked_index(ARGUMENTS, LOAD_INDICES(at), EXTENT);
        if (index < 0)
            return;
        const Y_TYPE old = LOAD_Y(Y_AT(outer, index, inner)), update = LOAD_UPDATES(at);
        const Y_TYPE combined = COMBINED;
        STORE_Y(Y_AT(outer, index, inner), combined);
    }
}
