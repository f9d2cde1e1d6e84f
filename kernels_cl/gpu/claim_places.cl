// The first half of a scatter. Each update claims its place in `winners`, which starts as zeros,
// with its number counted from 1. Of several for one place the last stays, in any order of running.
#include "portable/indices.cl"
#ifdef FOR_EXTENTS
#include "portable/tuples.cl"
#endif

// The indices are tuples that name slices, or else (outer, PICKS, INNER) along one axis.
INLINE INDEX place_of_update(PARAMETERS, const INDEX update) {
#ifdef FOR_EXTENTS
    return slice_of_tuple(ARGUMENTS, update);
#else
    const INDEX index = checked_index(ARGUMENTS, LOAD_INDICES(update), EXTENT);
    return index < 0 ? -1 : Y_AT(update / INNER / PICKS, index, update % INNER);
#endif
}

kernel void claim_places(PARAMETERS) {
    const int update = get_global_id(0);
    if (update >= COUNT) return;
    const INDEX place = place_of_update(ARGUMENTS, update);
    if (place >= 0) atomic_max(winners + place, update + 1);
}
