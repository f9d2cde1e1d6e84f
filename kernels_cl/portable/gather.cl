// x is (outer, EXTENT, INNER) and y is (outer, PICKS, INNER).
#include "portable/vectors.cl"
#include "portable/indices.cl"

VECTORISED kernel void gather(PARAMETERS) {
    const INDEX at = get_global_id(0) * WIDTH;
    if (at >= COUNT)
        return;
    const INDEX slice = at / INNER;
    const INDEX index = checked_index(ARGUMENTS, LOAD_INDICES(slice % PICKS), EXTENT);
    if (index >= 0)
        STOREV_Y(at, LOADV_X((slice / PICKS * EXTENT + index) * INNER + at % INNER));
}
