// y, a copy of the data, is (slices, INNER), and the updates are (TUPLES, INNER).
// One work-item owns SPAN columns of y and takes the tuples in order, so repeats need no atomics.
#include "portable/vectors.cl"
#include "portable/tuples.cl"

VECTORISED kernel void scatter_slices(PARAMETERS) {
    const INDEX first = get_global_id(0) * SPAN, end = min(first + SPAN, INNER);
    if (first >= INNER)
        return;
    for (INDEX tuple = 0; tuple < TUPLES; tuple++) {
        const INDEX slice = slice_of_tuple(ARGUMENTS, tuple);
        if (slice < 0)
            return;
        for (INDEX column = first; column < end; column += WIDTH) {
            const Y_VECTOR old = LOADV_Y(slice * INNER + column);
            const Y_VECTOR update = LOADV_UPDATES(tuple * INNER + column);
            const Y_VECTOR combined = COMBINED;
            STOREV_Y(slice * INNER + column, combined);
        }
    }
}
