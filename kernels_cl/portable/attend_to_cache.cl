// Attention over the present keys and values. A work-item takes one query through the keys twice:
// first for its largest score, then for the weighted sums.

#include "common/cached_attention.cl"
#include "common/sums.cl"

#define real QUERIES_TYPE

INLINE real score_of(PARAMETERS, INDEX row, INDEX head, INDEX index, INDEX key) {
    real score = 0;
    for (int d = 0; d < DEPTH; d++)
        score += LOAD_QUERIES(QUERIES_AT(row, head, index, d)) *
                 LOAD_PRESENT_K(PRESENT_K_AT(row, head / MEMBERS, key, d));
    score *= SCALE;
    if (SOFTCAP > 0) score = tanh(score / SOFTCAP) * SOFTCAP;
#if HAS_MASK
    const real added = LOAD_MASK(MASK_AT(row, head, index, MASK_COLUMN(key)));
    score = MASK_OVERWRITES && added <= SWAMPING ? added : score + added;
#endif
    return score;
}

kernel void attend_to_cache(PARAMETERS) {
    const INDEX index = get_global_id(0), head = get_global_id(1), row = get_global_id(2);
    const Span span = span_of(ARGUMENTS, row);
    const INDEX first = first_key(span, index), end = end_key(span, index);
    real sink = -INFINITY;
#if HAS_SINKS
    sink = LOAD_SINKS(SINKS_AT(head));
#endif
    real largest = sink;
    for (INDEX key = first; key < end; key++)
        largest = fmax(largest, score_of(ARGUMENTS, row, head, index, key));

    // The weights' total comes after the sums of the values.
    real totals[VALUE_DEPTH + 1], parts[VALUE_DEPTH + 1];
    for (int d = 0; d <= VALUE_DEPTH; d++) totals[d] = parts[d] = 0;
    if (HAS_SINKS) parts[VALUE_DEPTH] = exp(sink - largest);
    for (INDEX key = first; key < end; key++) {
        const real weight = exp(score_of(ARGUMENTS, row, head, index, key) - largest);
        for (int d = 0; d <= VALUE_DEPTH; d++) {
            const real value =
                d < VALUE_DEPTH ? LOAD_PRESENT_V(PRESENT_V_AT(row, head / MEMBERS, key, d)) : 1;
            ADD_TO_ROW_SUM(real, totals[d], parts[d], key, weight * value);
        }
    }
    const real total = totals[VALUE_DEPTH] + parts[VALUE_DEPTH];
    const bool is_zero = IS_BLIND(span, index) || (ZERO_NAN_WEIGHTS && !(total > 0));
    for (int d = 0; d < VALUE_DEPTH; d++)
        STORE_Y(Y_AT(row, index, head, d), is_zero ? 0 : (totals[d] + parts[d]) / total);
}
