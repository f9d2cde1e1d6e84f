// Joins the parts that flash attention left for a KV cache, in a fixed order, and adds the sinks.
#include "gpu/cache_heads.cl"

kernel void merge_splits(PARAMETERS) {
    const INDEX id = get_global_id(0), column = id % COLUMNS;
    const INDEX query = id / COLUMNS % QUERIES, batch = id / COLUMNS / QUERIES;
    if (batch >= BATCHES) return;
    const INDEX row = ROW_OF(batch), head = HEAD_OF(batch, query), position = POSITION_OF(query);
#if HAS_SINKS
    const float sink = LOAD_SINKS(SINKS_AT(head));
#else
    const float sink = -INFINITY;
#endif
    float greatest = sink;
    for (INDEX split = 0; split < SPLITS; split++)
        greatest = fmax(greatest, parts[PART_AT(batch, split, query) + COLUMNS + 1]);
    float sum = 0.0f, total = weight_of(sink, greatest);
    for (INDEX split = 0; split < SPLITS; split++) {
        global const float *part = parts + PART_AT(batch, split, query);
        const float fading = weight_of(part[COLUMNS + 1], greatest);
        sum += part[column] * for_values(fading);
        total += part[COLUMNS] * fading;
    }
    const bool is_blind = IS_BLIND(span_of(ARGUMENTS, row), position);
    STORE_Y(Y_AT(row, position, head, column), is_blind ? 0.0f : weighted_mean(sum, total));
}
