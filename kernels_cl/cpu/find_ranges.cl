// The least and the greatest of each work-item's share of the input, and of zero.

#include "cpu/vector.cl"

kernel TASK void find_ranges(PARAMETERS) {
    long first = SHARE_START(SIZE, get_global_id(0), get_global_size(0));
    long end = SHARE_START(SIZE, get_global_id(0) + 1, get_global_size(0));
    // Plain comparisons are quicker than those that pass NaN on, so NaN is looked for apart.
    floatv low = 0.0f, high = 0.0f;
    intv has_nan = 0;
    EACH_VECTOR_OF(end - first, {
        floatv x = load_lanes(input + first + start, 1, lanes);
        low = x < low ? x : low;
        high = x > high ? x : high;
        has_nan |= x != x;
    });
    ACROSS_LANES(minimum, low);
    ACROSS_LANES(maximum, high);
    vstore2(any(has_nan) ? (float2)(NAN) : (float2)(low.s0, high.s0), get_global_id(0), ranges);
}
