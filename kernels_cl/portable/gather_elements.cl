// The indices and y are (outer, PICKS, INNER). X_AT skips what x has beyond them on other axes.
#include "portable/indices.cl"

kernel void gather_elements(PARAMETERS) {
    const INDEX item = get_global_id(0);
    if (item >= COUNT)
        return;
    const INDEX inner = item % INNER, outer = item / INNER / PICKS;
    const INDEX index = checked_index(ARGUMENTS, LOAD_INDICES(item), EXTENT);
    if (index >= 0)
        STORE_Y(item, LOAD_X(X_AT(outer, index, inner)));
}
