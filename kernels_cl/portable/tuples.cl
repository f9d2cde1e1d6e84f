// Tuples of DEPTH indices into the axes whose extents FOR_EXTENTS lists.
#include "portable/indices.cl"

// The row-major number of the slice that a tuple names, or -1 if an index is out of range.
INLINE INDEX slice_of_tuple(PARAMETERS, INDEX tuple) {
    INDEX slice = 0, at = tuple * DEPTH, index;
#define DESCEND(extent)                                            \
    index = checked_index(ARGUMENTS, LOAD_INDICES(at), extent);    \
    if (index < 0)                                                 \
        return -1;                                                 \
    slice = slice * extent + index;                                \
    at++;
    FOR_EXTENTS(DESCEND)
    return slice;
}
