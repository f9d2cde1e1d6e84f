// What product_tiled.cl multiplies for a convolution. A batch is a group of filters, a row is one
// filter, and a column is all that the window meets at one output pixel. No column is ever stored.
#include "gpu/window.cl"

#define ELEMENT_OF_A(group, row, k) LOAD_FILTERS(FILTERS_AT((group) * ROWS + (row), k))
#define ELEMENT_OF_B(group, k, column) under_window(ARGUMENTS, group, k, column)

// Unsigned, as dividing by a constant is then a multiplication and a shift.
INLINE float under_window(PARAMETERS, const INDEX group, const uint k, const uint column) {
    const uint taps = KERNEL_Z * KERNEL_Y * KERNEL_X, tap = k % taps;
    const INDEX channel = group * GROUP_CHANNELS + k / taps;
    const uint line = column / OUT_X, plane = line / OUT_Y;
    const INDEX image = plane / OUT_Z;
    const INDEX z = INPUT_Z((INDEX)(plane % OUT_Z), (INDEX)(tap / (KERNEL_Y * KERNEL_X)));
    const INDEX y = INPUT_Y((INDEX)(line % OUT_Y), (INDEX)(tap / KERNEL_X % KERNEL_Y));
    const INDEX x = INPUT_X((INDEX)(column % OUT_X), (INDEX)(tap % KERNEL_X));
    return INSIDE_Z(z) && INSIDE_Y(y) && INSIDE_X(x) ? LOAD_DATA(DATA_AT(image, channel, z, y, x))
                                                     : 0.0f;
}
