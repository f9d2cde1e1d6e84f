// Quantize to u8 over the whole of the `ranges` that find_ranges.cl left, one a work-item.

#include "common/division.cl"
#include "cpu/functions.cl"

#define DIVIDE JOIN(divide_, VECTOR(float))

// Adding and subtracting 1.5 * 2^23 rounds to even. A larger x comes out too large for a byte.
INLINE intv rounded_to_byte(floatv x, floatv offset) {
    return VECTOR(convert_int)(bounded((x + 12582912.0f) - 12582912.0f + offset, 0.0f, 255.0f));
}

kernel TASK void quantize_by_ranges(PARAMETERS) {
    floatv low = 0.0f, high = 0.0f;
    for (int share = 0; share < get_global_size(0); share++) {
        low = minimum(low, (floatv)(ranges[2 * share]));
        high = maximum(high, (floatv)(ranges[2 * share + 1]));
    }
    floatv step = low == high ? (floatv)(1.0f) : DIVIDE(high - low, 255.0f);
    floatv offset = VECTOR(convert_float)(rounded_to_byte(DIVIDE(-low, step), 0.0f));
    if (get_global_id(0) == 0) {
        *scale = step.s0;
        *zero = offset.s0;
    }
    long first = SHARE_START(SIZE, get_global_id(0), get_global_size(0));
    long end = SHARE_START(SIZE, get_global_id(0) + 1, get_global_size(0));
    EACH_VECTOR_OF(end - first, {
        floatv x = load_lanes(input + first + start, 1, lanes);
        intv levels = rounded_to_byte(DIVIDE(x, step), offset);
        uchar bytes[WIDTH];
        VECTOR(vstore)(VECTOR(convert_uchar)(levels), 0, bytes);
        for (int lane = 0; lane < lanes; lane++) quantized[first + start + lane] = bytes[lane];
    });
}
