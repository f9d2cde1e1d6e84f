// Flash attention. A work-group keeps TILE_QUERIES queries in local memory and streams the
// keys and values through it. An item owns ITEM_QUERIES queries, and of their scores and their
// results every ACROSS-th column.
#include "gpu/unroll.cl"

#define GROUP (TILE_QUERIES / ITEM_QUERIES * ACROSS)
#define ITEM_KEYS (TILE_KEYS / ACROSS)
#define ITEM_COLUMNS CEIL_DIV(COLUMNS, ACROSS)
#define VALUE_PITCH (ITEM_COLUMNS * ACROSS)

// Pitches in float4. An odd one puts successive rows in different banks.
#define QUADS CEIL_DIV(DEPTH, 4)
#define PITCH (QUADS | 1)
#define WEIGHT_PITCH (TILE_KEYS / 4 + 1)
#define STREAM_PITCH (PITCH > VALUE_PITCH / 4 ? PITCH : VALUE_PITCH / 4)

// Copies `rows` rows of `padded` floats into local memory, with zeros outside the tensor.
#define STAGE(tile, pitch, rows, padded, first, row_count, column_count, element) \
    for (int slot = get_local_id(0); slot < (rows) * (padded); slot += GROUP) {   \
        const INDEX row = (first) + slot / (padded), column = slot % (padded);    \
        ((local float *)tile)[slot / (padded) * (pitch) + column] =               \
            row < (row_count) && column < (column_count) ? element : 0.0f;        \
    }

INLINE void multiply_keys(float scores[ITEM_QUERIES][ITEM_KEYS], local const float4 *queries,
                          local const float4 *keys) {
    _Pragma("unroll 4") for (int quad = 0; quad < QUADS; quad++)
        UNROLLED for (int key = 0; key < ITEM_KEYS; key++) {
            const float4 right = keys[key * ACROSS * PITCH + quad];
            UNROLLED for (int query = 0; query < ITEM_QUERIES; query++) {
                const float4 left = queries[query * PITCH + quad];
                scores[query][key] = scores[query][key] + left.x * right.x + left.y * right.y +
                                     left.z * right.z + left.w * right.w;
            }
        }
}

INLINE void multiply_values(float sums[ITEM_QUERIES][ITEM_COLUMNS], local const float4 *weights,
                            local const float *values) {
    _Pragma("unroll 2") for (int quad = 0; quad < TILE_KEYS / 4; quad++)
        UNROLLED for (int column = 0; column < ITEM_COLUMNS; column++) {
            local const float *top = values + quad * 4 * VALUE_PITCH + column * ACROSS;
            const float4 right =
                (float4)(top[0], top[VALUE_PITCH], top[2 * VALUE_PITCH], top[3 * VALUE_PITCH]);
            UNROLLED for (int query = 0; query < ITEM_QUERIES; query++) {
                const float4 left = weights[query * WEIGHT_PITCH + quad];
                sums[query][column] = sums[query][column] + left.x * right.x + left.y * right.y +
                                      left.z * right.z + left.w * right.w;
            }
        }
}

__attribute__((reqd_work_group_size(GROUP, 1, 1))) kernel void attention_tiled(PARAMETERS) {
    local float4 query_tile[TILE_QUERIES * PITCH], stream[TILE_KEYS * STREAM_PITCH];
    local float4 weights[TILE_QUERIES * WEIGHT_PITCH];
    local float exchange[TILE_QUERIES][ACROSS];
    const INDEX tiles = CEIL_DIV(QUERIES, TILE_QUERIES), id = get_group_id(0);
    const INDEX first_query = id % tiles * TILE_QUERIES;
    const INDEX split = id / tiles % SPLITS, batch = id / tiles / SPLITS;
    const Keys seen = keys_of(ARGUMENTS, batch, split, first_query, TILE_QUERIES);
    const int across = get_local_id(0) % ACROSS, mine = get_local_id(0) / ACROSS * ITEM_QUERIES;

    float sums[ITEM_QUERIES][ITEM_COLUMNS] = {{0.0f}}, totals[ITEM_QUERIES] = {0.0f};
    float carried_sums[ITEM_QUERIES][ITEM_COLUMNS] = {{0.0f}};
    float carried_totals[ITEM_QUERIES] = {0.0f}, greatest[ITEM_QUERIES];
    UNROLLED for (int query = 0; query < ITEM_QUERIES; query++) greatest[query] = -INFINITY;
    STAGE(query_tile, PITCH * 4, TILE_QUERIES, QUADS * 4, first_query, QUERIES, DEPTH,
          LOAD_Q(Q_AT(batch, row, column)))

    ROLLED for (INDEX first_key = seen.first; first_key < seen.end; first_key += TILE_KEYS) {
        STAGE(stream, PITCH * 4, TILE_KEYS, QUADS * 4, first_key, seen.end, DEPTH,
              LOAD_K(K_AT(batch, row, column)))
        barrier(CLK_LOCAL_MEM_FENCE);

        float scores[ITEM_QUERIES][ITEM_KEYS] = {{0.0f}};
        multiply_keys(scores, query_tile + mine * PITCH, stream + across * PITCH);
        UNROLLED for (int query = 0; query < ITEM_QUERIES; query++) {
            float highest = greatest[query];
            UNROLLED for (int key = 0; key < ITEM_KEYS; key++) {
                scores[query][key] = score_of(ARGUMENTS, seen, scores[query][key], batch,
                                              first_query + mine + query,
                                              first_key + key * ACROSS + across);
                highest = fmax(highest, scores[query][key]);
            }
            exchange[mine + query][across] = highest;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        STAGE(stream, VALUE_PITCH, TILE_KEYS, VALUE_PITCH, first_key, seen.end, COLUMNS,
              LOAD_V(V_AT(batch, row, column)))
        UNROLLED for (int query = 0; query < ITEM_QUERIES; query++) {
            float highest = -INFINITY;
            for (int other = 0; other < ACROSS; other++)
                highest = fmax(highest, exchange[mine + query][other]);
            const float fading = weight_of(greatest[query], highest);
            greatest[query] = highest;
            FADE(float, totals[query], carried_totals[query], fading);
            UNROLLED for (int column = 0; column < ITEM_COLUMNS; column++)
                FADE(float, sums[query][column], carried_sums[query][column], for_values(fading));
            local float *line = (local float *)(weights + (mine + query) * WEIGHT_PITCH);
            UNROLLED for (int key = 0; key < ITEM_KEYS; key++) {
                const float weight = weight_of(scores[query][key], highest);
                line[key * ACROSS + across] = for_values(weight);
                totals[query] += weight;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        multiply_values(sums, weights + mine * WEIGHT_PITCH, (local float *)stream + across);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLLED for (int query = 0; query < ITEM_QUERIES; query++)
        exchange[mine + query][across] = whole_sum(totals[query], carried_totals[query]);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (int query = 0; query < ITEM_QUERIES; query++) {
        float total = 0.0f;
        for (int other = 0; other < ACROSS; other++) total += exchange[mine + query][other];
        UNROLLED for (int step = 0; step < ITEM_COLUMNS; step++) {
            const INDEX row = first_query + mine + query, column = step * ACROSS + across;
            const float sum = whole_sum(sums[query][step], carried_sums[query][step]);
            if (row < QUERIES && column < COLUMNS)
                finish(ARGUMENTS, sum, total, greatest[query], batch, split, row, column);
        }
    }
}
