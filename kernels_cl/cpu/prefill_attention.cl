// The second launch of attention over a KV cache. For a prompt it is flash attention over the cache
// that decode_attention.cl has filled. For a token it only merges that kernel's partial results.
//
// Each lane has one query, so keys and values are only broadcast, and the softmax needs no step
// across lanes. The lanes count a group's heads first and the tokens second: a panel of them then
// spans few tokens, and skips nearly all that a causal mask or a window hides.

#include "cpu/cache_scores.cl"

#define BLOCK 48  // keys; ROWS and WIDTH divide it
#define PANEL (VECTORS * WIDTH)
#define PADDED_DEPTH (CEIL_DIVIDE(VALUE_DEPTH, ROWS) * ROWS)
#define QUERIES (LENGTH * MEMBERS)
#define ALIGNED __attribute__((aligned(64)))

// Where the query in a lane comes from. Spare lanes repeat the last one.
#define INDEX_OF(query) (LESSER(query, QUERIES - 1) / MEMBERS)
#define HEAD_OF(query) (group * MEMBERS + LESSER(query, QUERIES - 1) % MEMBERS)

#define EACH_SUM(r, v) \
    UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int v = 0; v < VECTORS; v++)

// tile[r] = the sum over k < depth of left[r * row_step + k * step] * panel[k], added to what it
// holds if `resumes`. The sums stay in registers.
INLINE void multiply_tile(const float *left, int row_step, int step, floatv panel[][VECTORS],
                          int depth, bool resumes, floatv tile[][VECTORS]) {
    floatv sums[ROWS][VECTORS];
    EACH_SUM(r, v) sums[r][v] = resumes ? tile[r][v] : 0.0f;
    _Pragma("unroll 2") for (int k = 0; k < depth; k++)
        EACH_SUM(r, v) sums[r][v] =
            fma((floatv)(left[r * row_step + k * step]), panel[k][v], sums[r][v]);
    EACH_SUM(r, v) tile[r][v] = sums[r][v];
}

// Put the WIDTH queries from `first` on into the lanes of vector `v` of the panel.
INLINE void pack_queries(PARAMETERS, long row, long group, long first, floatv panel[][VECTORS],
                         int v) {
    float heads[WIDTH][DEPTH];
    ROLLED for (int lane = 0; lane < WIDTH; lane++)
        read_query(ARGUMENTS, row, HEAD_OF(first + lane), INDEX_OF(first + lane), heads[lane]);
    ROLLED EACH_PIECE(p, DEPTH) {
        floatv square[WIDTH];
        UNROLL for (int i = 0; i < WIDTH; i++) square[i] = LOAD_PIECE(heads[i], p, DEPTH);
        transpose_square(square);
        UNROLL for (int i = 0; i < WIDTH; i++) panel[PIECE_START(p, DEPTH) + i][v] = square[i];
    }
}

// The first key of each of WIDTH queries and the end of its keys, and its sink.
typedef struct {
    intv first, end;
    floatv sink;
} Lanes;

INLINE Lanes lanes_from(PARAMETERS, Span span, long group, long first) {
    int firsts[WIDTH], limits[WIDTH];
    float extra[WIDTH];
    ROLLED for (int lane = 0; lane < WIDTH; lane++) {
        firsts[lane] = first_key(span, INDEX_OF(first + lane));
        limits[lane] = end_key(span, INDEX_OF(first + lane));
        extra[lane] = sink_of(ARGUMENTS, HEAD_OF(first + lane));
    }
    return (Lanes){VECTOR(vload)(0, firsts), VECTOR(vload)(0, limits), VECTOR(vload)(0, extra)};
}

// Turn vector `v` of a block's products into scores. Returns each query's largest.
INLINE floatv make_scores(PARAMETERS, long row, long group, long first, Lanes lanes, long key,
                          int count, floatv scores[][VECTORS], int v) {
#if HAS_MASK
    floatv added[BLOCK];
    ROLLED for (int k = 0; k < count; k += WIDTH) {
        ROLLED for (int i = 0; i < WIDTH; i++)
            added[k + i] =
                mask_from(ARGUMENTS, row, HEAD_OF(first + i), INDEX_OF(first + i), key + k);
        transpose_square(added + k);
    }
#endif
    floatv largest = -INFINITY;
    for (int k = 0; k < count; k++) {
        floatv score = scaled_and_capped(scores[k][v]);
#if HAS_MASK
        score = with_mask(score, added[k]);
#endif
        if (CAUSAL) score = (int)key + k < lanes.end ? score : (floatv)(-INFINITY);
        if (WINDOW) score = (int)key + k >= lanes.first ? score : (floatv)(-INFINITY);
        scores[k][v] = score;
        largest = score > largest ? score : largest;
    }
    return largest;
}

// Copy a block of the cache as f32, so that the tiles have fixed strides, and fetch the next one.
#define STAGE(NAME, tensor, length, staged)                                                    \
    ROLLED for (int k = 0; k < count; k++) EACH_PIECE(p, length) {                             \
        const int d = PIECE_START(p, length);                                                  \
        STORE_PIECE(LOADV_##NAME(NAME##_AT(row, group, key + k, d)), staged[k], p, length);    \
        if (p * WIDTH % 16 == 0) PREFETCH(tensor + NAME##_AT(row, group, key + k + BLOCK, d)); \
    }

// Divide vector `v` of the sums by its totals, and store it as the heads of WIDTH queries.
INLINE void store_results(PARAMETERS, Span span, long row, long group, long first,
                          floatv sums[][VECTORS], floatv carried[][VECTORS], floatv total, int v) {
    float totals[WIDTH];
    VECTOR(vstore)(total, 0, totals);
    floatv heads[PIECES(VALUE_DEPTH)][WIDTH];
    ROLLED EACH_PIECE(p, VALUE_DEPTH) {
        const int d = PIECE_START(p, VALUE_DEPTH);
        UNROLL for (int i = 0; i < WIDTH; i++) heads[p][i] = sums[d + i][v] + carried[d + i][v];
        transpose_square(heads[p]);
    }
    ROLLED for (int i = 0; i < LESSER(WIDTH, QUERIES - first); i++) {
        const long head = HEAD_OF(first + i), index = INDEX_OF(first + i);
        const floatv factor = result_factor(span, index, totals[i]);
        EACH_PIECE(p, VALUE_DEPTH)
            STOREV_Y(Y_AT(row, index, head, PIECE_START(p, VALUE_DEPTH)), heads[p][i] * factor);
    }
}

INLINE void attend_panel(PARAMETERS, Span span, long row, long group, long first) {
    Keys wanted = {SLOTS, 0};
    ROLLED for (long index = INDEX_OF(first); index <= INDEX_OF(first + PANEL - 1); index++) {
        const Keys own = keys_for_group(ARGUMENTS, span, row, group, index);
        wanted = (Keys){min(wanted.first, own.first), max(wanted.end, own.end)};
    }
    floatv queries[DEPTH][VECTORS], scores[BLOCK][VECTORS];
    floatv sums[PADDED_DEPTH][VECTORS], carried[VALUE_DEPTH][VECTORS];
    floatv largest[VECTORS], totals[VECTORS], carried_totals[VECTORS];
    Lanes lanes[VECTORS];
    ROLLED for (int v = 0; v < VECTORS; v++) {
        pack_queries(ARGUMENTS, row, group, first + v * WIDTH, queries, v);
        lanes[v] = lanes_from(ARGUMENTS, span, group, first + v * WIDTH);
        largest[v] = lanes[v].sink;
        totals[v] = HAS_SINKS;
        carried_totals[v] = 0.0f;
        for (int d = 0; d < PADDED_DEPTH; d++) sums[d][v] = 0.0f;
        for (int d = 0; d < VALUE_DEPTH; d++) carried[d][v] = 0.0f;
    }
    float keys[BLOCK][DEPTH] ALIGNED, values[BLOCK][PADDED_DEPTH] ALIGNED;
    ROLLED for (long key = wanted.first; key < wanted.end; key += BLOCK) {
        const int count = LESSER(BLOCK, wanted.end - key);
        STAGE(PRESENT_K, present_k, DEPTH, keys);
        ROLLED for (int k = count; k % ROWS; k++)
            EACH_PIECE(p, DEPTH) STORE_PIECE((floatv)(0.0f), keys[k], p, DEPTH);
        ROLLED for (int k = 0; k < count; k += ROWS)
            multiply_tile(keys[k], DEPTH, 1, queries, DEPTH, false, scores + k);
        ROLLED for (int v = 0; v < VECTORS; v++) {
            const floatv before = largest[v];
            const floatv here = make_scores(ARGUMENTS, row, group, first + v * WIDTH, lanes[v], key,
                                            count, scores, v);
            largest[v] = here > before ? here : before;
            const floatv shift = softmax_shift(largest[v]);
            const floatv shrink = exp_of_negative(before - shift);
            shrink_sum(totals + v, carried_totals + v, shrink);
            for (int d = 0; d < VALUE_DEPTH; d++)
                shrink_sum(&sums[d][v], &carried[d][v], for_values(shrink));
            floatv total = totals[v];
            for (int k = 0; k < count; k++) {
                const floatv weight = exp_of_negative(scores[k][v] - shift);
                scores[k][v] = for_values(weight);
                total += weight;
            }
            totals[v] = total;
        }
        STAGE(PRESENT_V, present_v, VALUE_DEPTH, values);
        for (int k = 0; k < count; k++)
            for (int d = VALUE_DEPTH; d < PADDED_DEPTH; d++) values[k][d] = 0.0f;
        ROLLED for (int d = 0; d < VALUE_DEPTH; d += ROWS)
            multiply_tile(values[0] + d, 1, PADDED_DEPTH, scores, count, true, sums + d);
    }
    ROLLED for (int v = 0; v < VECTORS; v++)
        store_results(ARGUMENTS, span, row, group, first + v * WIDTH, sums, carried,
                      totals[v] + carried_totals[v], v);
}

// One query's result from those for the PARTS runs of its keys.
INLINE void merge_parts(PARAMETERS, Span span, long row, long head, long index) {
    const global float *parts = partial + PARTIAL_AT(row, head, index, 0);
    floatv largest = -INFINITY, total = 0.0f, sums[PIECES(VALUE_DEPTH)];
    ROLLED for (long part = 0; part < PARTS; part++)
        largest = maximum(parts[part * (VALUE_DEPTH + 2) + VALUE_DEPTH], largest);
    EACH_PIECE(p, VALUE_DEPTH) sums[p] = 0.0f;
    ROLLED for (long part = 0; part < PARTS; part++) {
        const global float *own = parts + part * (VALUE_DEPTH + 2);
        const floatv shrink = exp_of_negative(own[VALUE_DEPTH] - softmax_shift(largest));
        total += own[VALUE_DEPTH + 1] * shrink;
        EACH_PIECE(p, VALUE_DEPTH) sums[p] += LOAD_PIECE(own, p, VALUE_DEPTH) * for_values(shrink);
    }
    const floatv factor = result_factor(span, index, total);
    EACH_PIECE(p, VALUE_DEPTH)
        STOREV_Y(Y_AT(row, index, head, PIECE_START(p, VALUE_DEPTH)), sums[p] * factor);
}

kernel TASK void prefill_attention(PARAMETERS) {
    const long task = get_global_id(0);
    const long panels = CEIL_DIVIDE(QUERIES, PANEL), turn = task % panels;
    const long row = LENGTH <= FEW_QUERIES ? task : task / panels / GROUPS;
    const Span span = span_of(ARGUMENTS, row);
    if (!span.is_valid) return;
    if (LENGTH <= FEW_QUERIES) {
        ROLLED for (long query = 0; query < HEADS * LENGTH; query++)
            merge_parts(ARGUMENTS, span, row, query / LENGTH, query % LENGTH);
        return;
    }
    // Later panels see more keys. Taken from both ends in turn, any run of tasks is about as long.
    const long panel = turn % 2 ? turn / 2 : panels - 1 - turn / 2;
    attend_panel(ARGUMENTS, span, row, task / panels % GROUPS, panel * PANEL);
}
