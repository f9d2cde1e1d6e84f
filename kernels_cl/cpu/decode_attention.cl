// The first launch of attention over a KV cache: it fills the cache, and for a step of decoding it
// also attends.
//
// A task owns one of PARTS runs of the slots of one head of keys, so it reads only what it wrote
// itself. A token's time is that of streaming the cache from memory. Each key and value is fetched
// once for all the query heads that share it, and the lanes run along it. If PARTS is more than 1,
// the task leaves partial results for prefill_attention.cl to merge.

#include "cpu/cache_scores.cl"

#define BLOCK 32  // keys between two updates of the largest score
#define BLOCK_VECTORS (BLOCK / WIDTH)
#define LINE (64 / sizeof(PRESENT_K_STORED))

// An online softmax for one query. `totals` are the weights' own, spread over the lanes.
typedef struct {
    floatv query[PIECES(DEPTH)];
    floatv sums[PIECES(VALUE_DEPTH)], carried_sums[PIECES(VALUE_DEPTH)];
    floatv largest, totals, carried_totals;
} Softmax;

#define EACH_HEAD(h) UNROLL for (int h = 0; h < HEAD_TILE; h++) if (h < heads)

// The products of `heads` queries with WIDTH keys, a key in each lane. None after `last` is read.
INLINE void multiply_keys(PARAMETERS, int heads, const Softmax *of, long row, long group, long key,
                          long last, floatv products[HEAD_TILE]) {
    floatv squares[HEAD_TILE][WIDTH];
    ROLLED for (int lane = 0; lane < WIDTH; lane++) {
        const long at = PRESENT_K_AT(row, group, min(key + lane, last), 0);
        for (int d = 0; d < DEPTH; d += LINE)
            PREFETCH(present_k + PRESENT_K_AT(row, group, key + lane + BLOCK, d));
        floatv sums[HEAD_TILE];
        EACH_HEAD(h) sums[h] = 0.0f;
        EACH_PIECE(p, DEPTH) {
            const floatv piece = LOADV_PRESENT_K(at + PIECE_START(p, DEPTH));
            EACH_HEAD(h) sums[h] = fma(of[h].query[p], piece, sums[h]);
        }
        EACH_HEAD(h) squares[h][lane] = sums[h];
    }
    ROLLED for (int h = 0; h < heads; h++) products[h] = sum_of_each(squares[h]);
}

// Turn a block's scores into weights, and shrink what was summed under a lower largest score.
INLINE void weigh(Softmax *own, const floatv *scores, float *weights) {
    floatv largest = own->largest;
    UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) largest = maximum(scores[v], largest);
    ACROSS_LANES(maximum, largest);
    const floatv shift = softmax_shift(largest), shrink = exp_of_negative(own->largest - shift);
    own->largest = largest;
    shrink_sum(&own->totals, &own->carried_totals, shrink);
    EACH_PIECE(p, VALUE_DEPTH) shrink_sum(own->sums + p, own->carried_sums + p, for_values(shrink));
    for (int v = 0; v < BLOCK_VECTORS; v++) {
        const floatv powers = exp_of_negative(scores[v] - shift);
        own->totals += powers;
        VECTOR(vstore)(for_values(powers), v, weights);
    }
}

#define EACH_OF_TILE(p) \
    UNROLL for (int p = 0; p < PIECE_TILE; p++) if (from + p < PIECES(VALUE_DEPTH))

// Add `count` weighted values to the sums, as many of their pieces at a time as registers hold.
INLINE void add_values(PARAMETERS, int heads, Softmax *of, long row, long group, long key,
                       int count, float weights[HEAD_TILE][BLOCK]) {
    UNROLL for (int from = 0; from < PIECES(VALUE_DEPTH); from += PIECE_TILE) {
        floatv sums[HEAD_TILE][PIECE_TILE];
        EACH_HEAD(h) EACH_OF_TILE(p) sums[h][p] = of[h].sums[from + p];
        ROLLED for (int i = 0; i < count; i++) {
            EACH_OF_TILE(p) {
                const int d = PIECE_START(from + p, VALUE_DEPTH);
                if ((from + p) * WIDTH % LINE == 0)
                    PREFETCH(present_v + PRESENT_V_AT(row, group, key + i + BLOCK, d));
                const floatv piece = LOADV_PRESENT_V(PRESENT_V_AT(row, group, key + i, d));
                EACH_HEAD(h) sums[h][p] = fma((floatv)(weights[h][i]), piece, sums[h][p]);
            }
        }
        EACH_HEAD(h) EACH_OF_TILE(p) of[h].sums[from + p] = sums[h][p];
    }
}

// Take `heads` queries, from that of `head` on, through the `count` keys from `key` on.
INLINE void attend_block(PARAMETERS, int heads, Softmax *of, long row, long head, long index,
                         long key, int count) {
    const long group = head / MEMBERS;
    floatv scores[HEAD_TILE][BLOCK_VECTORS];
    ROLLED for (int v = 0; v < BLOCK_VECTORS; v++) {
        floatv products[HEAD_TILE] = {0.0f};
        const long first = key + v * WIDTH;
        if (v * WIDTH < count)
            multiply_keys(ARGUMENTS, heads, of, row, group, first, key + count - 1, products);
        ROLLED for (int h = 0; h < heads; h++) {
            floatv own = scaled_and_capped(products[h]);
#if HAS_MASK
            own = with_mask(own, mask_from(ARGUMENTS, row, head + h, index, first));
#endif
            scores[h][v] = keep_lanes(own, count - v * WIDTH, -INFINITY);
        }
    }
    float weights[HEAD_TILE][BLOCK];
    ROLLED for (int h = 0; h < heads; h++) weigh(of + h, scores[h], weights[h]);
    add_values(ARGUMENTS, heads, of, row, group, key, count, weights);
}

INLINE void begin_softmax(PARAMETERS, Softmax *own, long row, long head, long index, long part) {
    float query[DEPTH];
    read_query(ARGUMENTS, row, head, index, query);
    EACH_PIECE(p, DEPTH) own->query[p] = own_lanes(LOAD_PIECE(query, p, DEPTH), p, DEPTH);
    EACH_PIECE(p, VALUE_DEPTH) own->sums[p] = own->carried_sums[p] = 0.0f;
    const bool has_sink = HAS_SINKS && part == 0;
    own->largest = has_sink ? sink_of(ARGUMENTS, head) : -INFINITY;
    own->totals = keep_lanes(1.0f, has_sink, 0.0f);
    own->carried_totals = 0.0f;
}

INLINE void end_softmax(PARAMETERS, const Softmax *own, Span span, long row, long head, long index,
                        long part) {
    floatv total = own->totals + own->carried_totals;
    ACROSS_LANES(add, total);
    if (PARTS == 1) {
        const floatv factor = result_factor(span, index, total);
        EACH_PIECE(p, VALUE_DEPTH)
            STOREV_Y(Y_AT(row, index, head, PIECE_START(p, VALUE_DEPTH)),
                     (own->sums[p] + own->carried_sums[p]) * factor);
        return;
    }
    global float *left = partial + PARTIAL_AT(row, head, index, part);
    EACH_PIECE(p, VALUE_DEPTH)
        STORE_PIECE(own->sums[p] + own->carried_sums[p], left, p, VALUE_DEPTH);
    left[VALUE_DEPTH] = own->largest.s0;
    left[VALUE_DEPTH + 1] = total.s0;
}

// The queries of a group for the new token `index`, over those of their keys that are in `owned`.
INLINE void attend_group(PARAMETERS, Span span, long row, long group, long index, long part,
                         Keys owned) {
    const Keys wanted = keys_for_group(ARGUMENTS, span, row, group, index);
    const long first = max(wanted.first, owned.first), end = min(wanted.end, owned.end);
    const long head = group * MEMBERS;
    Softmax of[MEMBERS];
    ROLLED for (int m = 0; m < MEMBERS; m++)
        begin_softmax(ARGUMENTS, of + m, row, head + m, index, part);
    ROLLED for (long key = first; key < end; key += BLOCK) {
        const int count = LESSER(BLOCK, end - key), rest = MEMBERS % HEAD_TILE;
        ROLLED for (int m = 0; m < MEMBERS - rest; m += HEAD_TILE)
            attend_block(ARGUMENTS, HEAD_TILE, of + m, row, head + m, index, key, count);
        if (rest)
            attend_block(ARGUMENTS, rest, of + MEMBERS - rest, row, head + MEMBERS - rest, index,
                         key, count);
    }
    ROLLED for (int m = 0; m < MEMBERS; m++)
        end_softmax(ARGUMENTS, of + m, span, row, head + m, index, part);
}

kernel TASK void decode_attention(PARAMETERS) {
    const long task = get_global_id(0), part = task % PARTS;
    const long group = task / PARTS % GROUPS, row = task / PARTS / GROUPS;
    const Span span = span_of(ARGUMENTS, row);
    if (!span.is_valid) return;

    // The parts share the slots that take time evenly. The first and the last get the others too.
    const bool attends = LENGTH <= FEW_QUERIES;
    const long busy = !(K_IN_PLACE && V_IN_PLACE) ? 0 : attends ? first_key(span, 0) : span.start;
    const long count = LESSER(span.start + LENGTH, SLOTS) - busy;
    const Keys owned = {part == 0 ? 0 : busy + SHARE_START(count, part, PARTS),
                        part == PARTS - 1 ? SLOTS : busy + SHARE_START(count, part + 1, PARTS)};
    fill_slots(ARGUMENTS, span, row, group, owned.first, owned.end);
    ROLLED for (long index = 0; attends && index < LENGTH; index++)
        attend_group(ARGUMENTS, span, row, group, index, part, owned);
}
