// Fills the present keys and values, and leaves the queries ready in `queries`: normalized, rotated
// and widened. A work-item has element d of one head, in the slots that it strides over. The last
// axis of the work counts the heads of the keys, and then those of the queries.

#include "common/cached_attention.cl"

#define real QUERIES_TYPE

// One head of a new query or key.
typedef struct {
    bool is_query;
    INDEX row, head, index;
} Head;

INLINE real element_of(PARAMETERS, Head of, int d) {
    return of.is_query ? LOAD_NEW_Q(NEW_Q_AT(of.row, of.head, of.index, d))
                       : LOAD_NEW_K(NEW_K_AT(of.row, of.head, of.index, d));
}

INLINE real gain_of(PARAMETERS, Head of, int d) {
#if HAS_Q_GAIN
    if (of.is_query) return LOAD_Q_GAIN(Q_GAIN_AT(d));
#endif
#if HAS_K_GAIN
    if (!of.is_query) return LOAD_K_GAIN(K_GAIN_AT(d));
#endif
    return 1;
}

INLINE real positioned(PARAMETERS, Head of, int d) {
    real factor = 1;
    if (of.is_query ? HAS_Q_GAIN : HAS_K_GAIN) {
        real squares = 0;
        for (int e = 0; e < DEPTH; e++) {
            const real x = element_of(ARGUMENTS, of, e);
            squares += x * x;
        }
        factor = 1 / sqrt(squares / DEPTH + (of.is_query ? Q_EPSILON : K_EPSILON));
    }
    real own = element_of(ARGUMENTS, of, d) * factor * gain_of(ARGUMENTS, of, d);
#if PAIRS
    if (d < 2 * PAIRS) {
        const int pair = PAIR_OF(d), member = MEMBER_OF(d), e = PARTNER_OF(d);
        const real other = element_of(ARGUMENTS, of, e) * factor * gain_of(ARGUMENTS, of, e);
        own = own * LOAD_COSINES(COSINES_AT(of.row, of.index, member, pair)) +
              (member ? other : -other) * LOAD_SINES(SINES_AT(of.row, of.index, member, pair));
    }
#endif
    return own;
}

kernel void append_to_cache(PARAMETERS) {
    const int d = get_global_id(0);
    const INDEX first = get_global_id(1), stride = get_global_size(1);
    const INDEX row = get_global_id(2) / (GROUPS + HEADS);
    const INDEX head = get_global_id(2) % (GROUPS + HEADS);
    if (head >= GROUPS) {
        for (INDEX index = first; index < LENGTH && d < DEPTH; index += stride) {
            const Head of = {true, row, head - GROUPS, index};
            STORE_QUERIES(QUERIES_AT(row, of.head, index, d), positioned(ARGUMENTS, of, d));
        }
        return;
    }
    const Span span = span_of(ARGUMENTS, row);
    const INDEX kept = K_IN_PLACE && V_IN_PLACE ? span.start : 0;
    for (INDEX slot = kept + first; slot < SLOTS && span.is_valid; slot += stride) {
        const INDEX index = slot - span.start;
        const bool is_past = index < 0, is_new = !is_past && index < LENGTH;
        if (d < DEPTH && !is_past) {
            const Head of = {false, row, head, index};
            const real key = is_new ? positioned(ARGUMENTS, of, d) : 0;
            STORE_PRESENT_K(PRESENT_K_AT(row, head, slot, d), key);
        }
        if (d < VALUE_DEPTH && !is_past) {
            const real value = is_new ? LOAD_NEW_V(NEW_V_AT(row, head, index, d)) : 0;
            STORE_PRESENT_V(PRESENT_V_AT(row, head, slot, d), value);
        }
#if !K_IN_PLACE
        if (d < DEPTH && is_past)
            STORE_PRESENT_K(PRESENT_K_AT(row, head, slot, d),
                            LOAD_PAST_K(PAST_K_AT(row, head, slot, d)));
#endif
#if !V_IN_PLACE
        if (d < VALUE_DEPTH && is_past)
            STORE_PRESENT_V(PRESENT_V_AT(row, head, slot, d),
                            LOAD_PAST_V(PAST_V_AT(row, head, slot, d)));
#endif
    }
}
