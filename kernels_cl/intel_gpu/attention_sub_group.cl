// Flash attention in registers. A sub-group owns TILE_QUERIES queries and takes the keys
// 16 at a time. While it scores them each lane holds a key, and then a column of the values.
#include "intel_gpu/block_read.cl"

#define BLOCKS CEIL_DIV(COLUMNS, LANES)
#define FOR_QUERIES(query) UNROLLED for (int query = 0; query < TILE_QUERIES; query++)

// 16 elements of a row, one in each lane, with zeros past its `end`.
// The queries of a cache of halves are floats, which `read_block` does not take.
#if BLOCK_READS
#define READ_ROW(pointer, AT, LOAD, row, first, end)                                         \
    (sizeof(pointer[0]) == sizeof(K_STORED)                                                  \
         ? read_block((global const K_STORED *)pointer + AT(batch, row, first))              \
         : LOAD(AT(batch, row, (first) + LANE)))
#else
#define READ_ROW(pointer, AT, LOAD, row, first, end) \
    ((first) + LANE < (end) ? LOAD(AT(batch, row, (first) + LANE)) : 0.0f)
#endif

INLINE void multiply_key(PARAMETERS, float scores[TILE_QUERIES], const INDEX batch,
                         const INDEX first_query, const INDEX key) {
    ROLLED for (INDEX first = 0; first < DEPTH; first += LANES) {
        float left[TILE_QUERIES];
        FOR_QUERIES(query)
            left[query] =
                READ_ROW(q, Q_AT, LOAD_Q, min(first_query + query, QUERIES - 1), first, DEPTH);
        UNROLLED for (int quad = 0; quad < LANES; quad += 4) {
            float right[4];
#if BLOCK_READS
            vstore4(LOADV_K(K_AT(batch, key, first + quad)), 0, right);
#else
            UNROLLED for (int step = 0; step < 4; step++) {
                const INDEX at = first + quad + step;
                right[step] = at < DEPTH ? LOAD_K(K_AT(batch, key, at)) : 0.0f;
            }
#endif
            UNROLLED for (int step = 0; step < 4; step++)
                FOR_QUERIES(query)
                    scores[query] += FROM_LANE(left[query], quad + step) * right[step];
        }
    }
}

// Adds the values of the keys in four lanes. The lanes from `keys` on repeat the last key. They
// have no weight, but that would not hide an infinite value.
INLINE void add_values(PARAMETERS, float sums[TILE_QUERIES][BLOCKS], const float *weights,
                       const INDEX batch, const INDEX key, const int keys, const int first_lane) {
    UNROLLED for (int lane = first_lane; lane < first_lane + 4; lane++) {
        const INDEX row = FROM_LANE(key, lane);
        UNROLLED for (int block = 0; block < BLOCKS; block++) {
            const float value = READ_ROW(v, V_AT, LOAD_V, row, block * LANES, COLUMNS);
            const float right = lane < keys ? value : 0.0f;
            FOR_QUERIES(query) sums[query][block] += FROM_LANE(weights[query], lane) * right;
        }
    }
}

SUB_GROUP_KERNEL void attention_sub_group(PARAMETERS) {
    const uint id = THREAD_ID;
    const INDEX tiles = CEIL_DIV(QUERIES, TILE_QUERIES);
    const INDEX first_query = id % tiles * TILE_QUERIES;
    const INDEX split = id / tiles % SPLITS, batch = id / tiles / SPLITS;
    if (batch >= BATCHES) return;
    const Keys seen = keys_of(ARGUMENTS, batch, split, first_query, TILE_QUERIES);

    float sums[TILE_QUERIES][BLOCKS] = {{0.0f}}, totals[TILE_QUERIES] = {0.0f};
    float carried_sums[TILE_QUERIES][BLOCKS] = {{0.0f}}, carried_totals[TILE_QUERIES] = {0.0f};
    float greatest[TILE_QUERIES];
    FOR_QUERIES(query) greatest[query] = -INFINITY;

    ROLLED for (INDEX first_key = seen.first; first_key < seen.end; first_key += LANES) {
        float weights[TILE_QUERIES] = {0.0f};
        const INDEX key = min(first_key + LANE, seen.end - 1);
        multiply_key(ARGUMENTS, weights, batch, first_query, key);
        FOR_QUERIES(query) {
            const float score = score_of(ARGUMENTS, seen, weights[query], batch,
                                         first_query + query, first_key + LANE);
            const float highest = fmax(greatest[query], sub_group_reduce_max(score));
            const float fading = weight_of(greatest[query], highest);
            greatest[query] = highest;
            const float weight = weight_of(score, highest);
            weights[query] = for_values(weight);
            FADE(float, totals[query], carried_totals[query], fading);
            totals[query] += weight;
            UNROLLED for (int block = 0; block < BLOCKS; block++)
                FADE(float, sums[query][block], carried_sums[query][block], for_values(fading));
        }
        // Written out, as Intel's compiler does not unroll so long a loop.
        const int keys = min((INDEX)LANES, seen.end - first_key);
        add_values(ARGUMENTS, sums, weights, batch, key, keys, 0);
        if (keys > 4) add_values(ARGUMENTS, sums, weights, batch, key, keys, 4);
        if (keys > 8) add_values(ARGUMENTS, sums, weights, batch, key, keys, 8);
        if (keys > 12) add_values(ARGUMENTS, sums, weights, batch, key, keys, 12);
    }

    FOR_QUERIES(query) {
        const float total = sub_group_reduce_add(whole_sum(totals[query], carried_totals[query]));
        UNROLLED for (int block = 0; block < BLOCKS; block++) {
            const INDEX row = first_query + query, column = block * LANES + LANE;
            const float sum = whole_sum(sums[query][block], carried_sums[query][block]);
            if (row < QUERIES && column < COLUMNS)
                finish(ARGUMENTS, sum, total, greatest[query], batch, split, row, column);
        }
    }
}
