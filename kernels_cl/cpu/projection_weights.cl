// The weights of a projection, as projection_weights.py packs them.
//
// A *panel* is WIDTH columns, one to a lane, as BLOCKS records of BLOCK_SIZE steps of the depth.
// A record of floats is a vector for each step. A quantized one is vectors of 32-bit words, which
// hold PER_WORD successive levels each, then a vector of scales, then one of zero points if any.

#include "cpu/vector.cl"

typedef const global uchar *Panel;

#define uintv VECTOR(uint)
#define PANEL_BYTES ((long)BLOCKS * RECORD_BYTES)

#if BITS
#define PER_WORD (32 / BITS)
#define LEVEL_BYTES (BLOCK_SIZE / PER_WORD * WIDTH * 4)
#define MIDDLE (1 << (BITS - 1))

INLINE uintv words_at(Panel record, int index) {
    return VECTOR(vload)(index, (const global uint *)record);
}

INLINE floatv scales_of(Panel record) { return SCALES_AT(record + LEVEL_BYTES); }

INLINE floatv zeros_of(Panel record) {
#if HAS_ZEROS
    return VECTOR(convert_float)(ZEROS_AT(record + LEVEL_BYTES + SCALE_BYTES));
#else
    return MIDDLE;
#endif
}

// Level `place` of each word, less the zero point. A level is left where it lies in its half of
// the word, under an exponent that makes its lowest bit worth 1. It then needs no conversion.
INLINE floatv centred_level(uintv words, int place, floatv zeros) {
    const int bit = place * BITS % 16;
    const uint exponent = (127 + 23 - bit) << 23;
    const uintv half_word = place * BITS < 16 ? words : words >> 16;
    const floatv raised = VECTOR(as_float)((half_word & (((1u << BITS) - 1) << bit)) | exponent);
    const float offset = as_float(exponent);
    return WHOLE_ZEROS ? raised - (offset + zeros) : raised - offset - zeros;
}

// Step `place` of word `index` of a record, before its scale.
#define WEIGHTS_OF(record, index, place) \
    centred_level(words_at(record, index), place, zeros_of(record))
#else
#define PER_WORD 1
#define WEIGHTS_OF(record, index, place) FLOATS_AT((record) + (index) * (RECORD_BYTES / BLOCK_SIZE))

INLINE floatv scales_of(Panel record) { return 1.0f; }
#endif

#define CACHE_LINE 64

// Into the first-level cache, unlike PREFETCH: the weights are read at once, and once only.
#if defined(__clang__) && CAN_PREFETCH
#define FETCH(address) __builtin_prefetch((address), 0, 3)
#else
#define FETCH(address)
#endif

// A stream goes on from one panel into the next, so what it needs soon always lies just ahead.
// Each of the `parts` in which a record is read fetches as much, and so spreads the requests.
INLINE void prefetch_part(Panel record, int part, int parts) {
    const int bytes = CEIL_DIVIDE(RECORD_BYTES, parts), lines = CEIL_DIVIDE(bytes, CACHE_LINE);
    UNROLL for (int line = 0; line < lines; line++) {
        FETCH(record + PREFETCH_BYTES + part * bytes + line * bytes / lines);
    }
}

// Set the first weights on their way while the rows are staged.
INLINE void prefetch_starts(const Panel panels[STREAMS]) {
    for (int line = 0; line < PREFETCH_BYTES; line += CACHE_LINE)
        UNROLL for (int v = 0; v < STREAMS; v++) {
            PREFETCH(panels[v] + line);
        }
}
