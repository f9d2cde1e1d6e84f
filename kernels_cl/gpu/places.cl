// Where the updates of a scatter go.
#include "portable/indices.cl"
#ifdef FOR_EXTENTS
#include "portable/tuples.cl"
#endif

// The indices are tuples that name slices, or else (outer, PICKS, INNER) along one axis.
// An index that is out of range raises the fault and gives -1.
INLINE INDEX place_of_update(PARAMETERS, const INDEX update) {
#ifdef FOR_EXTENTS
    return slice_of_tuple(ARGUMENTS, update);
#else
    const INDEX index = checked_index(ARGUMENTS, LOAD_INDICES(update), EXTENT);
    return index < 0 ? -1 : Y_AT(update / INNER / PICKS, index, update % INNER);
#endif
}
