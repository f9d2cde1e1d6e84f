// From the products of queries and cached keys to scores, and which keys are worth a product.

#include "cpu/cache_rows.cl"

typedef struct {
    long first, end;
} Keys;

INLINE floatv scaled_and_capped(floatv products) {
    const floatv scores = products * SCALE;
    return SOFTCAP > 0 ? vector_tanh(scores / SOFTCAP) * SOFTCAP : scores;
}

INLINE float sink_of(PARAMETERS, long head) {
#if HAS_SINKS
    return LOAD_SINKS(SINKS_AT(head));
#else
    return -INFINITY;
#endif
}

#if HAS_MASK

// One query's mask for WIDTH keys from `key` on.
INLINE floatv mask_from(PARAMETERS, long row, long head, long index, long key) {
    if (MASK_IS_DENSE && key + WIDTH <= MASK_COLUMNS)
        return LOADV_MASK(MASK_AT(row, head, index, key));
    float lanes[WIDTH];
    ROLLED for (int lane = 0; lane < WIDTH; lane++)
        lanes[lane] = LOAD_MASK(MASK_AT(row, head, index, MASK_COLUMN(key + lane)));
    return VECTOR(vload)(0, lanes);
}

// Whether the mask hides all of WIDTH keys from `key` on, but for those from `end` on.
INLINE bool hides_all(PARAMETERS, long row, long head, long index, long key, long end) {
    const floatv added = mask_from(ARGUMENTS, row, head, index, key);
    return all(keep_lanes(added, LESSER(WIDTH, end - key), -INFINITY) <= SWAMPING);
}

#endif

// The keys that may have a weight for one query: those that it sees, less the runs at both ends
// that the mask hides. If a mask hides all keys, they share the weight, so none is left out.
INLINE Keys keys_for(PARAMETERS, Span span, long row, long head, long index) {
    const Keys seen = {first_key(span, index), end_key(span, index)};
    Keys kept = seen;
#if HAS_MASK
    while (kept.first < seen.end && hides_all(ARGUMENTS, row, head, index, kept.first, seen.end))
        kept.first += WIDTH;
    if (kept.first >= seen.end) return seen;
    while (kept.end - WIDTH > kept.first &&
           hides_all(ARGUMENTS, row, head, index, kept.end - WIDTH, seen.end))
        kept.end -= WIDTH;
#endif
    return kept;
}

// The same for the heads of a group together.
INLINE Keys keys_for_group(PARAMETERS, Span span, long row, long group, long index) {
    Keys any_head = {SLOTS, 0};
    ROLLED for (int member = 0; member < (MASK_HAS_HEADS ? MEMBERS : 1); member++) {
        const Keys own = keys_for(ARGUMENTS, span, row, group * MEMBERS + member, index);
        any_head = (Keys){min(any_head.first, own.first), max(any_head.end, own.end)};
    }
    return any_head;
}

// What a query's sums of values are multiplied by, given the total of its weights.
INLINE floatv result_factor(Span span, long index, floatv total) {
    return IS_BLIND(span, index) ? (floatv)(0.0f) : normalizing_factor(total);
}

// Where a task leaves one query's result for its part of the keys: the sums of the values, the
// largest score, and the total of the weights.
#define PARTIAL_AT(row, head, index, part) \
    (((((row) * HEADS + (head)) * LENGTH + (index)) * PARTS + (part)) * (VALUE_DEPTH + 2))
