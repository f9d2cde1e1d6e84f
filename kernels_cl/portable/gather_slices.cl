// x is (batches, SLICES, INNER) and y is (batches, TUPLES, INNER).
#include "portable/vectors.cl"
#include "portable/tuples.cl"

VECTORISED kernel void gather_slices(PARAMETERS) {
    const INDEX at = get_global_id(0) * WIDTH;
    if (at >= COUNT)
        return;
    const INDEX tuple = at / INNER, slice = slice_of_tuple(ARGUMENTS, tuple);
    if (slice >= 0)
        STOREV_Y(at, LOADV_X((tuple / TUPLES * SLICES + slice) * INNER + at % INNER));
}
