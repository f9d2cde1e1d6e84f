// Flash attention for one query over a KV cache, as in a step of decoding. attention.cl would leave
// most lanes idle, so here they run along a key or a value, whose elements must be adjacent.

#include "cpu/finish.cl"
#include "cpu/online_softmax.cl"

#define EACH_PART(d, length) for (int d = 0; d < (length); d += WIDTH)
#define PART(start, stride, d, length) \
    keep_lanes(load_lanes((start) + (d) * (stride), stride, LANES(d, length)), LANES(d, length), 0)

// The products of `query` with `count` keys, one in each lane.
INLINE floatv products_with(PARAMETERS, const floatv *query, const global float *keys, int count) {
    floatv square[WIDTH];
    ROLLED for (int i = 0; i < WIDTH; i++) {
        const global float *key = keys + LESSER(i, count - 1) * KEY_ROW_STRIDE;
        floatv sum = 0.0f;
        EACH_PART(d, DEPTH) {
            PREFETCH(key + WIDTH * KEY_ROW_STRIDE + d);
            sum = fma(query[d / WIDTH], PART(key, 1, d, DEPTH), sum);
        }
        square[i] = sum;
    }
    return sum_of_each(square);
}

INLINE void attend_alone(PARAMETERS, long head, long row) {
    const global float *own = all_queries + QUERY_OFFSET(head) + row * QUERY_ROW_STRIDE;
    const global float *keys = all_keys + KEY_OFFSET(head);
    const global float *values = all_values + VALUE_OFFSET(head);
    floatv query[CEIL_DIVIDE(DEPTH, WIDTH)], sums[CEIL_DIVIDE(VALUE_DEPTH, WIDTH)];
    EACH_PART(d, DEPTH) query[d / WIDTH] = PART(own, QUERY_COLUMN_STRIDE, d, DEPTH);
    floatv carried_sums[CEIL_DIVIDE(VALUE_DEPTH, WIDTH)];
    EACH_PART(d, VALUE_DEPTH) sums[d / WIDTH] = carried_sums[d / WIDTH] = 0.0f;
    floatv largest = -INFINITY, total = 0.0f, carried_total = 0.0f;

    ROLLED for (long key = 0; key < KEYS; key += WIDTH) {
        int count = LANES(key, KEYS);
        floatv scores = products_with(ARGUMENTS, query, keys + key * KEY_ROW_STRIDE, count) * SCALE;
#if MASKED
        long at = MASK_OFFSET(head) + row * MASK_ROW_STRIDE + key * MASK_COLUMN_STRIDE;
        scores = with_mask(scores, load_lanes(mask + at, MASK_COLUMN_STRIDE, count));
#endif
        scores = keep_lanes(scores, count, -INFINITY);
        floatv before = largest;
        largest = maximum(scores, before);
        ACROSS_LANES(maximum, largest);
        floatv shift = softmax_shift(largest), shrink = exp_of_negative(before - shift);
        floatv powers = exp_of_negative(scores - shift);
        shrink_sum(&total, &carried_total, shrink);
        total += powers;
        float weights[WIDTH];
        VECTOR(vstore)(for_values(powers), 0, weights);
        EACH_PART(d, VALUE_DEPTH)
            shrink_sum(sums + d / WIDTH, carried_sums + d / WIDTH, for_values(shrink));
        ROLLED for (int i = 0; i < count; i++) {
            const global float *value = values + (key + i) * VALUE_ROW_STRIDE;
            EACH_PART(d, VALUE_DEPTH) {
                PREFETCH(value + WIDTH * VALUE_ROW_STRIDE + d);
                sums[d / WIDTH] += weights[i] * PART(value, 1, d, VALUE_DEPTH);
            }
        }
    }
    if (LONG_SUM) {
        total += carried_total;
        EACH_PART(d, VALUE_DEPTH) sums[d / WIDTH] += carried_sums[d / WIDTH];
    }
    ACROSS_LANES(add, total);
    ROLLED EACH_PART(d, VALUE_DEPTH) {
        floatv mean = sums[d / WIDTH] * normalizing_factor(total);
        finish_lanes(ARGUMENTS, mean, head * QUERIES + row, d, LANES(d, VALUE_DEPTH));
    }
}
