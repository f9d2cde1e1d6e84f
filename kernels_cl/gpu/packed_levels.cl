// Block-quantized weights as the GPU families pack them, so that neighbouring items, which have
// neighbouring columns, read side by side.
//
// The levels are [step][COLUMNS][BITS words], with 32 levels in a step. Field f of byte i of word w
// is level 4 * (f * BITS + w) + i, so a shift and a mask give four adjacent levels as bytes.
// The scales and the zero points are [block][COLUMNS].

#define SCALE(block, column) LOAD_SCALES((block) * COLUMNS + (column))
#ifdef LOAD_ZEROS
#define ZERO(block, column) (float)LOAD_ZEROS((block) * COLUMNS + (column))
#else
#define ZERO(block, column) (float)(1 << (BITS - 1))
#endif

// The 32 levels of a step, one to a byte.
INLINE uint8 read_levels(PARAMETERS, const INDEX step, const INDEX column) {
    const INDEX at = step * COLUMNS + column;
#if BITS == 8
    return vload8(at, levels);
#elif BITS == 4
    const uint4 words = ((global const uint4 *)levels)[at];
    return (uint8)(words, words >> 4) & 0x0f0f0f0fu;
#else
    const uint2 words = ((global const uint2 *)levels)[at];
    return (uint8)(words, words >> 2, words >> 4, words >> 6) & 0x03030303u;
#endif
}
