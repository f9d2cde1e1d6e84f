// What all kernels for CachedAttention share: where a row of the batch has its keys, and which of
// them a query sees. The tensors' offsets are macros, as in PRESENT_K_AT(row, head, slot, d).

// The slots of one row of the batch: new entries go from `start` on, and `end` keys count.
typedef struct {
    INDEX start, end;
    bool is_valid;
} Span;

INLINE Span span_of(PARAMETERS, INDEX row) {
#if HAS_STARTS
    const long start = starts[STARTS_AT(row)], end = ends[ENDS_AT(row)];
    if (start < 0 || start > PAST) {
        RAISE_FAULT();
        return (Span){0, 0, false};
    }
    return (Span){start, clamp(end, 0L, (long)SLOTS), true};
#else
    return (Span){PAST, SLOTS, true};
#endif
}

// Query `index` sees the keys from first_key up to but without end_key, unless the mask hides them.
INLINE INDEX first_key(Span span, INDEX index) {
    return WINDOW ? max(span.start + index + 1 - (long)WINDOW, 0L) : 0;
}

INLINE INDEX end_key(Span span, INDEX index) {
    return CAUSAL ? min(span.start + index + 1, span.end) : span.end;
}

// A mask may lack columns for the unused end of the cache, or have one for all keys.
#define MASK_COLUMN(key) min((INDEX)(key), MASK_COLUMNS - 1)

// Whether a query with no key to see gives zeros, not NaN.
#define IS_BLIND(span, index) (HAS_STARTS && first_key(span, index) >= end_key(span, index))

// The element of a head that RoPE pairs with element d, and where their factors are in a table.
#define PAIR_OF(d) (INTERLEAVED ? (d) / 2 : (d) % PAIRS)
#define MEMBER_OF(d) (INTERLEAVED ? (d) % 2 : (d) / PAIRS)
#define PARTNER_OF(d) (INTERLEAVED ? (d) ^ 1 : ((d) + PAIRS) % (2 * PAIRS))
