// Flash attention: softmax(Q K' * scale + mask) V, without ever storing the scores.
//
// Everything is computed transposed, with one query in each lane. Keys and values are then only
// broadcast, so they are read where they lie, and the softmax needs no step across lanes. A task
// takes one panel of queries of one head through the keys a block at a time, rescaling what it
// has summed whenever the running maximum grows.
//
// With BF16, a word is a pair: of the depth in queries and keys, and of the keys in weights and
// values. DEPTH counts words, and the values were packed so beforehand.

#include "cpu/attend_alone.cl"
#include "cpu/finish.cl"
#include "cpu/functions.cl"
#include "cpu/panel.cl"

#define KEY_BLOCK (16 * ROWS)
#define KEYS_A_WORD (BF16 ? 2 : 1)

// Without a mask to add, the scale becomes part of the exponential.
#define SCALES_FIRST (MASKED || !(SCALE > 1e-6f && SCALE < 1e6f))
#define LATE_SCALE (SCALES_FIRST ? 1.0f : SCALE)

// One head of an operand, with a row for each query or key.
#define HEAD(buffer, NAME, head) \
    ((Matrix){buffer + NAME##_OFFSET(head), NAME##_ROW_STRIDE, NAME##_COLUMN_STRIDE})

// Scale and mask the scores of the vectors of queries from `query` on.
INLINE void mask_scores(PARAMETERS, int vectors, floatv *scores, long head, long query, long key,
                        int keys) {
#if MASKED
    Matrix part = from_element(HEAD(mask, MASK, head), query, key);
    if (MASK_ROW_STRIDE == 0) {  // as a mask of padding has
        ROLLED for (int k = 0; k < keys; k++, scores += VECTORS) {
            floatv added = *from_element(part, 0, k).start;
            EACH_VECTOR(v) scores[v] = with_mask(scores[v] * SCALE, added);
        }
        return;
    }
    ROLLED for (int v = 0; v < vectors; v++) {
        floatv added[KEY_BLOCK];
        pack_vector(added, 1, transposed(from_element(part, v * WIDTH, 0)), keys,
                    LANES(query + v * WIDTH, QUERIES));
        for (int k = 0; k < keys; k++)
            scores[k * VECTORS + v] = with_mask(scores[k * VECTORS + v] * SCALE, added[k]);
    }
#else
    ROLLED for (int k = 0; k < keys; k++) EACH_VECTOR(v) scores[k * VECTORS + v] *= SCALE;
#endif
}

// Turn a block of scores into weights, and give the factors that `shrink` the earlier blocks' sums.
// The vectors of queries go side by side, which hides the latency of each one's maximum and total.
INLINE void weigh_scores(int vectors, floatv *scores, int keys, floatv *largest, floatv *shrink,
                         floatv *totals, floatv *carried_totals) {
    floatv most[VECTORS], shift[VECTORS], sum[VECTORS];
    EACH_VECTOR(v) most[v] = largest[v];
    ROLLED for (int k = 0; k < keys; k++)
        EACH_VECTOR(v) most[v] = GREATER(scores[k * VECTORS + v], most[v]);
    EACH_VECTOR(v) {
        shift[v] = softmax_shift(most[v]);
        shrink[v] = softmax_weight(largest[v] - shift[v], LATE_SCALE);
        largest[v] = most[v];
        shrink_sum(totals + v, carried_totals + v, shrink[v]);
        sum[v] = totals[v];
    }
    ROLLED for (int k = 0; k < keys; k++, scores += VECTORS) EACH_VECTOR(v) {
        floatv weight = softmax_weight(scores[v] - shift[v], LATE_SCALE);
        scores[v] = for_values(weight);
        sum[v] += weight;
    }
    EACH_VECTOR(v) totals[v] = sum[v];
}

// Round the weights to bf16, two keys to a word, in place. A NaN among them shows in their total.
INLINE void pair_weights(int vectors, floatv *weights, int keys) {
    if (keys % 2) EACH_VECTOR(v) weights[keys * VECTORS + v] = 0.0f;
    ROLLED for (int k = 0; k < keys; k += 2) EACH_VECTOR(v) {
        VECTOR(uint) first = VECTOR(as_uint)(weights[k * VECTORS + v]) + 0x8000u;
        VECTOR(uint) second = VECTOR(as_uint)(weights[(k + 1) * VECTORS + v]) + 0x8000u;
        weights[k / 2 * VECTORS + v] = VECTOR(as_float)(first >> 16 | second & 0xffff0000u);
    }
}

// A head's rows are short and far apart, which the processor does not foresee.
INLINE void prefetch_rows(Matrix matrix, int rows, int length) {
    ROLLED for (int r = 0; r < rows && matrix.column_stride == 1; r++)
        for (int d = 0; d < length; d += 16) PREFETCH(from_element(matrix, r, d).start);
}

// The share of a panel's results that is fetched while the sums from `step` of the depth on are
// made.
INLINE void prefetch_results(PARAMETERS, int vectors, long head, long first_query, int step) {
    const int count = CEIL_DIVIDE(vectors * WIDTH * ROWS, VALUE_DEPTH);
    const long first = first_query + step * vectors * WIDTH / VALUE_DEPTH;
    ROLLED for (long query = first; query < LESSER(first + count, QUERIES); query++)
        for (int d = 0; d < VALUE_DEPTH; d += PREFETCH_COLUMNS) {
            PREFETCH_FINISH(head * QUERIES + query, d);
        }
}

// The weighted sums of values, and the totals of the weights, for `vectors` vectors of queries.
INLINE void attend(PARAMETERS, int vectors, long head, long first_query, floatv *sums,
                   floatv *totals) {
    floatv queries[DEPTH * VECTORS], scores[KEY_BLOCK * VECTORS], largest[VECTORS];
    floatv carried_sums[VALUE_DEPTH * VECTORS], carried_totals[VECTORS];
    prefetch_rows(HEAD(all_keys, KEY, head), 2 * ROWS, DEPTH);
    ROLLED for (int v = 0; v < vectors; v++) {
        long query = first_query + v * WIDTH;
        Matrix part = from_element(HEAD(all_queries, QUERY, head), query, 0);
        pack_vector(queries + v, VECTORS, transposed(part), DEPTH, LANES(query, QUERIES));
        largest[v] = -INFINITY;
        totals[v] = carried_totals[v] = 0.0f;
    }
    if (LONG_SUM) clear_totals(VALUE_DEPTH, carried_sums);
    ROLLED for (long key = 0; key < KEYS; key += KEY_BLOCK) {
        int count = LESSER(KEY_BLOCK, KEYS - key), words = CEIL_DIVIDE(count, KEYS_A_WORD);
        Matrix keys = from_element(HEAD(all_keys, KEY, head), key, 0);
        Matrix values = from_element(HEAD(all_values, VALUE, head), key / KEYS_A_WORD, 0);
        // A few rows at a time, the fetches overlap with the products.
        ROLLED for (int k = 0; k < count;) {
            prefetch_rows(from_element(keys, k + 2 * ROWS, 0), ROWS, DEPTH);
            prefetch_rows(from_element(values, k / KEYS_A_WORD, 0), ROWS, VALUE_DEPTH);
            k += multiply_some_rows(vectors, count - k, from_element(keys, k, 0), queries, DEPTH,
                                    0, false, scores + k * VECTORS, 0);
        }
        if (SCALES_FIRST) mask_scores(ARGUMENTS, vectors, scores, head, first_query, key, count);
        floatv shrink[VECTORS];
        weigh_scores(vectors, scores, count, largest, shrink, totals, carried_totals);
        if (BF16) pair_weights(vectors, scores, count);
        ROLLED for (int d = 0; key > 0 && d < VALUE_DEPTH; d++) EACH_VECTOR(v) {
            int at = d * VECTORS + v;
            shrink_sum(sums + at, carried_sums + at, for_values(shrink[v]));
        }
        ROLLED for (int d = 0; d < VALUE_DEPTH;) {
            if (key + KEY_BLOCK >= KEYS) prefetch_results(ARGUMENTS, vectors, head, first_query, d);
            d += multiply_some_rows(vectors, VALUE_DEPTH - d,
                                    transposed(from_element(values, 0, d)), scores, words, 0,
                                    key > 0, sums + d * VECTORS, 0);
        }
    }
    if (LONG_SUM) ROLLED for (int v = 0; v < vectors; v++) {
        totals[v] += carried_totals[v];
        for (int d = 0; d < VALUE_DEPTH; d++)
            sums[d * VECTORS + v] += carried_sums[d * VECTORS + v];
    }
}

// Divide one vector of queries' sums by their totals, and turn them back into rows.
INLINE void finish_queries(PARAMETERS, const floatv *sums, floatv total, long row, int queries) {
    floatv factor = normalizing_factor(total);
    ROLLED for (int d = 0; d < VALUE_DEPTH; d += WIDTH) {
        floatv square[WIDTH];
        UNROLL for (int i = 0; i < WIDTH; i++)
            square[i] = sums[LESSER(d + i, VALUE_DEPTH - 1) * VECTORS] * factor;
        transpose_square(square);
        ROLLED for (int i = 0; i < queries; i++)
            finish_lanes(ARGUMENTS, square[i], row + i, d, LANES(d, VALUE_DEPTH));
    }
}

kernel TASK void attention(PARAMETERS) {
    // Vectors of queries that do not fill a panel are tasks of their own, as are the last ALONE.
    long query_vectors = CEIL_DIVIDE(QUERIES - ALONE, WIDTH), panels = query_vectors / VECTORS;
    long parts = panels + query_vectors % VECTORS + ALONE;
    long head = get_global_id(0) / parts, part = get_global_id(0) % parts;
    if (ALONE > 0 && part >= parts - ALONE) {
        attend_alone(ARGUMENTS, head, QUERIES - (parts - part));
        return;
    }
    int vectors = part < panels ? VECTORS : 1;
    long first_query = (part < panels ? part * VECTORS : panels * VECTORS + part - panels) * WIDTH;

    floatv sums[(VALUE_DEPTH + 1) * VECTORS], totals[VECTORS];  // an edge tile may pass the end
    if (vectors == VECTORS) attend(ARGUMENTS, VECTORS, head, first_query, sums, totals);
    else attend(ARGUMENTS, 1, head, first_query, sums, totals);
    ROLLED for (int v = 0; v < vectors; v++) {
        long row = first_query + v * WIDTH;
        finish_queries(ARGUMENTS, sums + v, totals[v], head * QUERIES + row, LANES(row, QUERIES));
    }
}
