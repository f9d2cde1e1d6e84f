// Adds up the partial products that product_tiled.cl left, in a fixed order, and runs the epilogue.
kernel void sum_splits(PARAMETERS) {
    const INDEX at = get_global_id(0), count = BATCHES * ROWS * COLUMNS;
    if (SPLITS == 1 || at >= count) return;
    PARTIAL_TYPE sum = 0;
    for (INDEX split = 0; split < SPLITS; split++) sum += LOAD_PARTIAL(split * count + at);
    const INDEX batch = at / COLUMNS / ROWS, row = at / COLUMNS % ROWS, column = at % COLUMNS;
    STORE_RESULT(sum, batch, row, column);
}
