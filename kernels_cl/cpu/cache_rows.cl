// Reading the heads of new queries and keys through their norm and RoPE, and filling the KV cache.
//
// A head is handled as whole vectors. If WIDTH does not divide it, the last one steps back to end
// at the last element, so it overlaps the one before.

#include "common/cached_attention.cl"
#include "cpu/online_softmax.cl"

#define PIECES(length) CEIL_DIVIDE(length, WIDTH)
#define EACH_PIECE(p, length) for (int p = 0; p < PIECES(length); p++)
#define PIECE_START(p, length) LESSER((p) * WIDTH, (length) - WIDTH)
#define LOAD_PIECE(head, p, length) VECTOR(vload)(0, (head) + PIECE_START(p, length))
#define STORE_PIECE(piece, head, p, length) \
    VECTOR(vstore)(piece, 0, (head) + PIECE_START(p, length))

// A piece with zeros in the lanes that the one before it has too.
INLINE floatv own_lanes(floatv piece, int p, int length) {
    return LANE_NUMBERS >= p * WIDTH - PIECE_START(p, length) ? piece : (floatv)(0.0f);
}

INLINE float rms_factor(const float *head, float epsilon) {
    floatv squares = 0.0f;
    EACH_PIECE(p, DEPTH) {
        const floatv piece = own_lanes(LOAD_PIECE(head, p, DEPTH), p, DEPTH);
        squares = fma(piece, piece, squares);
    }
    ACROSS_LANES(add, squares);
    return 1.0f / sqrt(squares.s0 / DEPTH + epsilon);
}

// `rotated` is `head` after RoPE, as that of the new token `index`.
INLINE void rotate_head(PARAMETERS, long row, long index, const float *head, float *rotated) {
    if (2 * PAIRS < DEPTH)
        EACH_PIECE(p, DEPTH) STORE_PIECE(LOAD_PIECE(head, p, DEPTH), rotated, p, DEPTH);
#if ROTATES_VECTORS
    EACH_PIECE(p, PAIRS) {
        const int pair = PIECE_START(p, PAIRS);
        const floatv a = LOAD_PIECE(head, p, PAIRS), b = LOAD_PIECE(head + PAIRS, p, PAIRS);
        STORE_PIECE(a * LOADV_COSINES(COSINES_AT(row, index, 0, pair)) -
                        b * LOADV_SINES(SINES_AT(row, index, 0, pair)),
                    rotated, p, PAIRS);
        STORE_PIECE(b * LOADV_COSINES(COSINES_AT(row, index, 1, pair)) +
                        a * LOADV_SINES(SINES_AT(row, index, 1, pair)),
                    rotated + PAIRS, p, PAIRS);
    }
#elif PAIRS
    for (int pair = 0; pair < PAIRS; pair++) {
        const int a = INTERLEAVED ? 2 * pair : pair, b = a + (INTERLEAVED ? 1 : PAIRS);
        rotated[a] = head[a] * LOAD_COSINES(COSINES_AT(row, index, 0, pair)) -
                     head[b] * LOAD_SINES(SINES_AT(row, index, 0, pair));
        rotated[b] = head[b] * LOAD_COSINES(COSINES_AT(row, index, 1, pair)) +
                     head[a] * LOAD_SINES(SINES_AT(row, index, 1, pair));
    }
#endif
}

// The body of a function that reads a head of Q or K into `ready`.
#define READ_HEAD(NAME)                                                                      \
    float elements[DEPTH];                                                                   \
    EACH_PIECE(p, DEPTH) {                                                                   \
        const long at = NEW_##NAME##_AT(row, head, index, PIECE_START(p, DEPTH));            \
        STORE_PIECE(LOADV_NEW_##NAME(at), elements, p, DEPTH);                               \
    }                                                                                        \
    NORMALIZE_##NAME;                                                                        \
    rotate_head(ARGUMENTS, row, index, elements, ready)

#define NORMALIZE(NAME)                                        \
    const float factor = rms_factor(elements, NAME##_EPSILON); \
    for (int d = 0; d < DEPTH; d++)                            \
    elements[d] = elements[d] * factor * LOAD_##NAME##_GAIN(NAME##_GAIN_AT(d))

#if HAS_Q_GAIN
#define NORMALIZE_Q NORMALIZE(Q)
#else
#define NORMALIZE_Q
#endif
#if HAS_K_GAIN
#define NORMALIZE_K NORMALIZE(K)
#else
#define NORMALIZE_K
#endif

INLINE void read_query(PARAMETERS, long row, long head, long index, float *ready) { READ_HEAD(Q); }

#if APPENDS

INLINE void read_key(PARAMETERS, long row, long head, long index, float *ready) { READ_HEAD(K); }

// Set a slot of the cache, piece by piece, to `piece`, which may use `p` and its start `d`.
#define SET_SLOT(NAME, length, piece)                              \
    EACH_PIECE(p, length) {                                        \
        const int d = PIECE_START(p, length);                      \
        STOREV_##NAME(NAME##_AT(row, group, slot, d), piece);      \
    }

// Make the slots from `first` up to `end` of one head what the present has there.
INLINE void fill_slots(PARAMETERS, Span span, long row, long group, long first, long end) {
#if !K_IN_PLACE
    ROLLED for (long slot = first; slot < LESSER(end, span.start); slot++)
        SET_SLOT(PRESENT_K, DEPTH, LOADV_PAST_K(PAST_K_AT(row, group, slot, d)));
#endif
#if !V_IN_PLACE
    ROLLED for (long slot = first; slot < LESSER(end, span.start); slot++)
        SET_SLOT(PRESENT_V, VALUE_DEPTH, LOADV_PAST_V(PAST_V_AT(row, group, slot, d)));
#endif
    ROLLED for (long slot = GREATER(first, span.start); slot < end; slot++) {
        const long index = slot - span.start;
        if (index < LENGTH) {
            float key[DEPTH];
            read_key(ARGUMENTS, row, group, index, key);
            SET_SLOT(PRESENT_K, DEPTH, LOAD_PIECE(key, p, DEPTH));
            SET_SLOT(PRESENT_V, VALUE_DEPTH, LOADV_NEW_V(NEW_V_AT(row, group, index, d)));
        } else {
            SET_SLOT(PRESENT_K, DEPTH, (floatv)(0.0f));
            SET_SLOT(PRESENT_V, VALUE_DEPTH, (floatv)(0.0f));
        }
    }
}

#endif
