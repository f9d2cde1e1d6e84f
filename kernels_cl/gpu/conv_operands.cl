// What product_tiled.cl multiplies for a convolution. A batch is a group of filters, a row is one
// filter, and a column is all that the window meets at one output pixel. No column is ever stored.
#include "gpu/window_offsets.cl"

#define ELEMENT_OF_A(group, row, k) LOAD_FILTERS(FILTERS_AT((group) * ROWS + (row), k))
#define ELEMENT_OF_B(group, k, column) under_window(ARGUMENTS, group, k, column)

INLINE float under_window(PARAMETERS, const INDEX group, const uint k, const uint column) {
    const INDEX at = ELEMENT_AT(group, column, k % WINDOW_TAPS, k / WINDOW_TAPS);
    return at < 0 ? 0.0f : LOAD_DATA(at);
}
