// The indices and the updates are (OUTER, PICKS, INNER), and y is a copy of the data. A work-item
// owns SPAN neighbouring lines of y and takes their updates in order, so repeats need no atomics.
#include "portable/indices.cl"

kernel void scatter_elements(PARAMETERS) {
    const INDEX item = get_global_id(0), spans = (INNER + SPAN - 1) / SPAN;
    const INDEX outer = item / spans, first = item % spans * SPAN, end = min(first + SPAN, INNER);
    if (outer >= OUTER)
        return;
    for (INDEX pick = 0; pick < PICKS; pick++) {
        for (INDEX inner = first; inner < end; inner++) {
            const INDEX at = (outer * PICKS + pick) * INNER + inner;
            const INDEX index = checked_index(ARGUMENTS, LOAD_INDICES(at), EXTENT);
            if (index < 0)
                return;
            const Y_TYPE old = LOAD_Y(Y_AT(outer, index, inner)), update = LOAD_UPDATES(at);
            const Y_TYPE combined = COMBINED;
            STORE_Y(Y_AT(outer, index, inner), combined);
        }
    }
}
