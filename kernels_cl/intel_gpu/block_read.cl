// One message fetches 16 or 4 x 16 adjacent elements: lane l gets elements l, l + 16, and so on.
// All lanes must take part and give the same address, which must be a multiple of 4 bytes.
#include "intel_gpu/sub_group.cl"

#if HALVES
INLINE float read_block(global const half *from) {
    const ushort bits = intel_sub_group_block_read_us((global const ushort *)from);
    return vload_half(0, (private const half *)&bits);
}

INLINE void read_4_blocks(global const half *from, float *blocks) {
    const ushort4 bits = intel_sub_group_block_read_us4((global const ushort *)from);
    vstore4(vload_half4(0, (private const half *)&bits), 0, blocks);
}
#else
INLINE float read_block(global const float *from) {
    return as_float(intel_sub_group_block_read((global const uint *)from));
}

INLINE void read_4_blocks(global const float *from, float *blocks) {
    vstore4(as_float4(intel_sub_group_block_read4((global const uint *)from)), 0, blocks);
}
#endif

// How many of the 16 elements from `first` on lie before `end`; a constant if all always do.
#define LANES_BEFORE(end, first) \
    ((end) % LANES == 0 ? LANES : (int)min((INDEX)LANES, (end) - (first)))
