// softmax(Q K' * scale + mask) V, without ever storing the scores.
//
// Everything is computed transposed, with one query in each lane. Keys and values are then only
// broadcast, so they are read where they lie, and the softmax needs no step across lanes. A task
// takes one panel of queries of one head through the keys a block at a time, rescaling what it
// has summed whenever the running maximum grows.

#include "cpu/functions.cl"
#include "cpu/panel.cl"
#include "cpu/finish.cl"

#define KEY_BLOCK (16 * ROWS)

// Add the mask to one vector of queries' scores, and return the largest of each query.
INLINE floatv mask_scores(PARAMETERS, floatv *scores, long head, long first_query, int queries, long first_key,
                          int keys) {
#if MASKED
    floatv added[KEY_BLOCK];
    pack_vector(added, 1, mask + MASK_OFFSET(head) + first_query * MASK_QUERY_STRIDE + first_key * MASK_KEY_STRIDE,
                MASK_KEY_STRIDE, MASK_QUERY_STRIDE, keys, queries);
#endif
    floatv largest = -INFINITY;
    for (int k = 0; k < keys; k++) {
        floatv score = scores[k * VECTORS] * SCALE;
#if MASKED
        score += added[k];
#endif
        scores[k * VECTORS] = score;
        largest = score > largest ? score : largest;
    }
    return largest;
}

// A head's rows are short and far apart, which the processor does not foresee.
INLINE void prefetch_rows(const global float *first, int rows, long row_stride, int length, long stride) {
    ROLLED for (int r = 0; r < rows && stride == 1; r++)
        for (int d = 0; d < length; d += 16) PREFETCH(first + r * row_stride + d);
}

INLINE void attend(PARAMETERS, int vectors, long head, long first_query, floatv *sums, floatv *totals) {
    const global float *query = all_queries + QUERY_OFFSET(head), *key = all_keys + KEY_OFFSET(head);
    const global float *value = all_values + VALUE_OFFSET(head);
    floatv queries[DEPTH * VECTORS], scores[KEY_BLOCK * VECTORS], largest[VECTORS];
    ROLLED for (int v = 0; v < vectors; v++) {
        long row = first_query + v * WIDTH;
        pack_vector(queries + v, VECTORS, query + row * QUERY_ROW_STRIDE, QUERY_DEPTH_STRIDE,
                    QUERY_ROW_STRIDE, DEPTH, LANES(row, QUERIES));
        largest[v] = -INFINITY;
        totals[v] = 0.0f;
        for (int d = 0; d < VALUE_DEPTH; d++) sums[d * VECTORS + v] = 0.0f;
    }
    ROLLED for (long first_key = 0; first_key < KEYS; first_key += KEY_BLOCK) {
        int keys = LESSER(KEY_BLOCK, KEYS - first_key);
        prefetch_rows(key + first_key * KEY_ROW_STRIDE, keys, KEY_ROW_STRIDE, DEPTH, KEY_DEPTH_STRIDE);
        prefetch_rows(value + first_key * VALUE_ROW_STRIDE, keys, VALUE_ROW_STRIDE, VALUE_DEPTH, VALUE_DEPTH_STRIDE);
        ROLLED for (int k = 0; k < keys;)
            k += multiply_some_rows(vectors, keys - k, key + (first_key + k) * KEY_ROW_STRIDE, KEY_ROW_STRIDE,
                                    KEY_DEPTH_STRIDE, queries, DEPTH, 0, false, scores + k * VECTORS);
        ROLLED for (int v = 0; v < vectors; v++) {
            long row = first_query + v * WIDTH;
            floatv before = largest[v];
            floatv here = mask_scores(ARGUMENTS, scores + v, head, row, LANES(row, QUERIES), first_key, keys);
            largest[v] = here > before ? here : before;
            // While every key so far is masked, there is no maximum to subtract.
            floatv shift = largest[v] == -INFINITY ? (floatv)(0.0f) : largest[v];
            floatv shrink = exp_of_negative(before - shift), total = totals[v] * shrink;
            for (int k = 0; k < keys; k++)
                total += scores[k * VECTORS + v] = exp_of_negative(scores[k * VECTORS + v] - shift);
            totals[v] = total;
            for (int d = 0; d < VALUE_DEPTH; d++) sums[d * VECTORS + v] *= shrink;
        }
        ROLLED for (int d = 0; d < VALUE_DEPTH;)
            d += multiply_some_rows(vectors, VALUE_DEPTH - d,
                                    value + first_key * VALUE_ROW_STRIDE + d * VALUE_DEPTH_STRIDE,
                                    VALUE_DEPTH_STRIDE, VALUE_ROW_STRIDE, scores, keys, 0, true, sums + d * VECTORS);
    }
}

// Divide one vector of queries' sums by their totals, and turn them back into rows.
INLINE void finish_queries(PARAMETERS, const floatv *sums, floatv total, long row, int queries) {
    floatv factor = 1.0f / total;
    // A total is zero if every key was masked, and NaN if a score was.
    intv is_zeroed = ZERO_NAN_WEIGHTS ? !(total > 0.0f) : (intv)(0);
    ROLLED for (int d = 0; d < VALUE_DEPTH; d += WIDTH) {
        floatv square[WIDTH];
        UNROLL for (int i = 0; i < WIDTH; i++)
            square[i] = is_zeroed ? 0.0f : sums[LESSER(d + i, VALUE_DEPTH - 1) * VECTORS] * factor;
        transpose_square(square);
        ROLLED for (int i = 0; i < queries; i++) finish_lanes(ARGUMENTS, square[i], row + i, d, LANES(d, VALUE_DEPTH));
    }
}

kernel TASK void attention(PARAMETERS) {
    // The vectors of queries that do not fill a panel are tasks of their own.
    long query_vectors = CEIL_DIVIDE(QUERIES, WIDTH), panels = query_vectors / VECTORS;
    long parts = panels + query_vectors % VECTORS;
    long head = get_global_id(0) / parts, part = get_global_id(0) % parts;
    int vectors = part < panels ? VECTORS : 1;
    long first_query = part < panels ? part * PANEL_WIDTH : panels * PANEL_WIDTH + (part - panels) * WIDTH;

    floatv sums[(VALUE_DEPTH + 1) * VECTORS], totals[VECTORS];
    if (vectors == VECTORS) attend(ARGUMENTS, VECTORS, head, first_query, sums, totals);
    else attend(ARGUMENTS, 1, head, first_query, sums, totals);
    ROLLED for (int v = 0; v < vectors; v++) {
        long row = first_query + v * WIDTH;
        finish_queries(ARGUMENTS, sums + v, totals[v], head * QUERIES + row, LANES(row, QUERIES));
    }
}
