// Rows of packed weights, LENGTH long, out of EXTENT. A work-item fills one block of one row.
#include "common/block_quantized.cl"

kernel void block_quantized_gather(PARAMETERS) {
    const INDEX item = get_global_id(0);
    if (item >= PICKS * BLOCKS)
        return;
    const INDEX pick = item / BLOCKS, block = item % BLOCKS;
    const long index = LOAD_INDICES(pick), row = index < 0 ? index + EXTENT : index;
    const bool is_inside = row >= 0 && row < EXTENT;
#if !ZERO_FILL
    if (!is_inside)
        RAISE_FAULT();
#endif
    const INDEX end = min((block + 1) * BLOCK_SIZE, (INDEX)LENGTH);
    for (INDEX k = block * BLOCK_SIZE; k < end; k++) {
        SCALES_TYPE weight = 0;
        if (is_inside)
            weight = ((SCALES_TYPE)LEVEL(row, k) - ZERO(row, block)) * SCALE(row, block);
        STORE_RESULT(weight, pick, k);
    }
}
