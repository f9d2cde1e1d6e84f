// A scatter's COUNT updates, each of INNER elements, by their position after sorting by place.
#include "gpu/keys.cl"

#define PLACE_AT(position) RANK_OF(READ_KEY(sorted, position))
#define UPDATE_AT(position, column) \
    LOAD_UPDATES((INDEX)INDEX_OF(READ_KEY(sorted, position)) * INNER + (column))

INLINE UPDATES_TYPE combine(const UPDATES_TYPE old, const UPDATES_TYPE update) { return COMBINED; }
