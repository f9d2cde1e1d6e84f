// Joins what flash attention left for each split of the keys, in a fixed order.
kernel void merge_splits(PARAMETERS) {
    const INDEX id = get_global_id(0), column = id % COLUMNS;
    const INDEX query = id / COLUMNS % QUERIES, batch = id / COLUMNS / QUERIES;
    if (SPLITS == 1 || batch >= BATCHES) return;
    float greatest = -INFINITY, sum = 0.0f, total = 0.0f;
    for (INDEX split = 0; split < SPLITS; split++)
        greatest = fmax(greatest, parts[PART_AT(batch, split, query) + COLUMNS + 1]);
    for (INDEX split = 0; split < SPLITS; split++) {
        global const float *part = parts + PART_AT(batch, split, query);
        const float fading = weight_of(part[COLUMNS + 1], greatest);
        sum += part[column] * for_values(fading);
        total += part[COLUMNS] * fading;
    }
    store_mean(ARGUMENTS, sum, total, greatest, batch, query, column);
}
