// What the flash attention kernels ask about a CachedAttention, as in attention_operands.cl.
//
// A batch is one head of keys of one sequence. Its queries are those of all the heads that share
// it, position by position, so that they read the cache together. With too few queries to fill the
// device, as for one token, the keys are cut into SPLITS for merge_splits.cl (flash decoding).
#include "common/cached_attention.cl"
#include "gpu/online_softmax.cl"
#include "gpu/unroll.cl"

#define ROW_OF(batch) ((batch) / GROUPS)
#define HEAD_OF(batch, query) ((batch) % GROUPS * MEMBERS + (query) % MEMBERS)
#define POSITION_OF(query) (min((INDEX)(query), QUERIES - 1) / MEMBERS)
// The sums of a query's columns, then the total of its weights and its greatest score.
#define PART_AT(batch, split, query) ((((batch) * SPLITS + (split)) * QUERIES + (query)) * (COLUMNS + 2))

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

INLINE void store_mean(PARAMETERS, float sum, float total, const float greatest, const INDEX batch,
                       const INDEX query, const INDEX column) {
    const INDEX row = ROW_OF(batch), head = HEAD_OF(batch, query), position = POSITION_OF(query);
#if HAS_SINKS
    const float sink = LOAD_SINKS(SINKS_AT(head)), highest = fmax(greatest, sink);
    sum *= for_values(weight_of(greatest, highest));
    total = total * weight_of(greatest, highest) + weight_of(sink, highest);
#endif
    const bool is_blind = IS_BLIND(span_of(ARGUMENTS, row), position);
    STORE_Y(Y_AT(row, position, head, column), is_blind ? 0.0f : weighted_mean(sum, total));
}

#ifdef STORE_PARTS
INLINE void finish(PARAMETERS, const float sum, const float total, const float greatest,
                   const INDEX batch, const INDEX split, const INDEX query, const INDEX column) {
    if (SPLITS == 1) {
        store_mean(ARGUMENTS, sum, total, greatest, batch, query, column);
        return;
    }
    global float *part = parts + PART_AT(batch, split, query);
    part[column] = sum;
    if (column == 0) vstore2((float2)(total, greatest), 0, part + COLUMNS);
}
#endif
