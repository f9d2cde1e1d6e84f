// Sliding windows over channels-last images of three spatial axes: Z, Y and X. Images with fewer
// have extents of 1 on the first.

#include "cpu/vector.cl"

#define TAPS (TAPS_Z * TAPS_Y * TAPS_X)
#define INSIDE(position, extent) ((ulong)(position) < (ulong)(extent))

typedef struct {
    long image, z, y, x;
} Pixel;

// The pixel at `index` in a batch of images of the given extents.
INLINE Pixel pixel_at(ulong index, ulong depth, ulong height, ulong width) {
    ulong line = index / width, plane = line / height;
    return (Pixel){plane / depth, plane % depth, line % height, index % width};
}

#define PIXEL_INDEX(image, z, y, x, SIDE) \
    ((((image) * SIDE##_Z + (z)) * SIDE##_Y + (y)) * SIDE##_X + (x))

// Where the channels of the input pixel at `index` start.
#define INPUT_PIXEL(index) (FIRST_PIXEL + (index) * PIXEL_PITCH)

// The input position that tap `tap` of the window at output position `at` reads, along AXIS.
#define SOURCE(at, tap, AXIS) ((at) * STRIDE_##AXIS - PAD_##AXIS + (tap) * DILATION_##AXIS)

// Of the taps at `start`, `start + dilation`, ..., the number of the first at `low` or beyond.
INLINE long first_tap_from(long start, long dilation, long low) {
    return start < low ? CEIL_DIVIDE(low - start, dilation) : 0;
}

// How many of those `taps` lie from `low` up to `high`.
INLINE long taps_within(long start, long taps, long dilation, long low, long high) {
    long end = LESSER(taps, first_tap_from(start, dilation, high));
    return GREATER(end - first_tap_from(start, dilation, low), 0);
}

// How many taps of the window at `at` count towards an average, along AXIS.
#define COUNTED(at, AXIS) \
    taps_within(SOURCE(at, 0, AXIS), TAPS_##AXIS, DILATION_##AXIS, COUNT_FROM_##AXIS, \
                COUNT_TO_##AXIS)
