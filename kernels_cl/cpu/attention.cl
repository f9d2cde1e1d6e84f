// Flash attention: softmax(Q K' * scale + mask) V, without ever storing the scores.
//
// Everything is computed transposed, with one query in each lane. Keys and values are then only
// broadcast, so they are read where they lie, and the softmax needs no step across lanes. A task
// takes one panel of queries of one head through the keys a block at a time, rescaling what it
// has summed whenever the running maximum grows.

#include "cpu/attend_alone.cl"
#include "cpu/finish.cl"
#include "cpu/functions.cl"
#include "cpu/panel.cl"

#define KEY_BLOCK (16 * ROWS)

// One head of an operand, with a row for each query or key.
#define HEAD(buffer, NAME, head) \
    ((Matrix){buffer + NAME##_OFFSET(head), NAME##_ROW_STRIDE, NAME##_COLUMN_STRIDE})

// Scale and mask the scores of the vector of queries from `query` on. Returns each one's largest.
INLINE floatv mask_scores(PARAMETERS, floatv *scores, long head, long query, long key, int keys) {
#if MASKED
    floatv added[KEY_BLOCK];
    Matrix part = from_element(HEAD(mask, MASK, head), query, key);
    pack_vector(added, 1, transposed(part), keys, LANES(query, QUERIES));
#endif
    floatv largest = -INFINITY;
    for (int k = 0; k < keys; k++) {
        floatv score = scores[k * VECTORS] * SCALE;
#if MASKED
        score = with_mask(score, added[k]);
#endif
        scores[k * VECTORS] = score;
        largest = score > largest ? score : largest;
    }
    return largest;
}

// Turn one vector of queries' scores into weights, now that their largest so far is `after`, and
// shrink what was summed while it was `before`.
INLINE void weigh_scores(floatv *scores, int keys, floatv before, floatv after, floatv *sums,
                         floatv *carried_sums, floatv *total, floatv *carried_total) {
    floatv shift = softmax_shift(after), shrink = exp_of_negative(before - shift);
    shrink_sum(total, carried_total, shrink);
    floatv sum = *total;
    for (int k = 0; k < keys; k++) {
        floatv weight = exp_of_negative(scores[k * VECTORS] - shift);
        scores[k * VECTORS] = for_values(weight);
        sum += weight;
    }
    *total = sum;
    for (int d = 0; d < VALUE_DEPTH; d++)
        shrink_sum(sums + d * VECTORS, carried_sums + d * VECTORS, for_values(shrink));
}

// A head's rows are short and far apart, which the processor does not foresee.
INLINE void prefetch_rows(Matrix matrix, int rows, int length) {
    ROLLED for (int r = 0; r < rows && matrix.column_stride == 1; r++)
        for (int d = 0; d < length; d += 16) PREFETCH(from_element(matrix, r, d).start);
}

// The weighted sums of values, and the totals of the weights, for `vectors` vectors of queries.
INLINE void attend(PARAMETERS, int vectors, long head, long first_query, floatv *sums,
                   floatv *totals) {
    floatv queries[DEPTH * VECTORS], scores[KEY_BLOCK * VECTORS], largest[VECTORS];
    floatv carried_sums[VALUE_DEPTH * VECTORS], carried_totals[VECTORS];
    ROLLED for (int v = 0; v < vectors; v++) {
        long query = first_query + v * WIDTH;
        Matrix part = from_element(HEAD(all_queries, QUERY, head), query, 0);
        pack_vector(queries + v, VECTORS, transposed(part), DEPTH, LANES(query, QUERIES));
        largest[v] = -INFINITY;
        totals[v] = carried_totals[v] = 0.0f;
        for (int d = 0; d <= VALUE_DEPTH; d++) sums[d * VECTORS + v] = 0.0f;
    }
    if (LONG_SUM) clear_totals(VALUE_DEPTH, carried_sums);
    ROLLED for (long key = 0; key < KEYS; key += KEY_BLOCK) {
        int count = LESSER(KEY_BLOCK, KEYS - key);
        Matrix keys = from_element(HEAD(all_keys, KEY, head), key, 0);
        Matrix values = from_element(HEAD(all_values, VALUE, head), key, 0);
        prefetch_rows(keys, count, DEPTH);
        prefetch_rows(values, count, VALUE_DEPTH);
        ROLLED for (int k = 0; k < count;)
            k += multiply_some_rows(vectors, count - k, from_element(keys, k, 0), queries, DEPTH,
                                    0, false, scores + k * VECTORS, 0);
        ROLLED for (int v = 0; v < vectors; v++) {
            floatv before = largest[v];
            floatv here =
                mask_scores(ARGUMENTS, scores + v, head, first_query + v * WIDTH, key, count);
            largest[v] = here > before ? here : before;
            weigh_scores(scores + v, count, before, largest[v], sums + v, carried_sums + v,
                         totals + v, carried_totals + v);
        }
        ROLLED for (int d = 0; d < VALUE_DEPTH;)
            d += multiply_some_rows(vectors, VALUE_DEPTH - d,
                                    transposed(from_element(values, 0, d)), scores, count, 0, true,
                                    sums + d * VECTORS, 0);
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
