// What the flash attention kernels ask about a CachedAttention, as in attention_operands.cl.
#include "gpu/cache_heads.cl"
#include "gpu/unroll.cl"

// `first` is a multiple of 16.
typedef struct {
    INDEX first, end;
    Span span;
} Keys;

INLINE Keys keys_of(PARAMETERS, const INDEX batch, const INDEX split, const INDEX first_query,
                    const int count) {
    const Span span = span_of(ARGUMENTS, ROW_OF(batch));
    const INDEX first = first_key(span, POSITION_OF(first_query)) / 16 * 16;
    const INDEX end = max(first, end_key(span, POSITION_OF(first_query + count - 1)));
    const INDEX share = CEIL_DIV(end - first, SPLITS * 16) * 16;
    return (Keys){first + split * share, min(first + (split + 1) * share, end), span};
}

INLINE float score_of(PARAMETERS, const Keys seen, const float product, const INDEX batch,
                      const INDEX query, const INDEX key) {
    const INDEX position = POSITION_OF(query);
    float score = SOFTCAP > 0 ? tanh(product * (SCALE / SOFTCAP)) * SOFTCAP : product * SCALE;
#if HAS_MASK
    const INDEX at = MASK_AT(ROW_OF(batch), HEAD_OF(batch, query), position, MASK_COLUMN(key));
    score = masked(score, LOAD_MASK(at));
#endif
    const INDEX end = min(seen.end, end_key(seen.span, position));
    return key >= first_key(seen.span, position) && key < end ? score : -INFINITY;
}

INLINE void finish(PARAMETERS, const float sum, const float total, const float greatest,
                   const INDEX batch, const INDEX split, const INDEX query, const INDEX column) {
    global float *part = parts + PART_AT(batch, split, query);
    part[column] = sum;
    if (column == 0) vstore2((float2)(total, greatest), 0, part + COLUMNS);
}
