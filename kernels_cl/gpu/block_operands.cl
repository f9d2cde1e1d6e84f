// What product_tiled.cl multiplies for block-quantized weights: it expands them as it loads a slab.
#include "gpu/packed_levels.cl"

#define ELEMENT_OF_A(batch, row, k) LOAD_X(X_AT(row, k))
#define ELEMENT_OF_B(batch, k, column) weight_at(ARGUMENTS, k, column)

INLINE float weight_at(PARAMETERS, const uint k, const INDEX column) {
    const uint quad = k / 4 % 8, word = levels[(k / 32 * COLUMNS + column) * BITS + quad % BITS];
    const uint level = (word >> (k % 4 * 8 + quad / BITS * BITS)) & ((1 << BITS) - 1);
    return (level - ZERO(k / BLOCK_SIZE, column)) * SCALE(k / BLOCK_SIZE, column);
}
