// What product_tiled.cl multiplies for 8-bit integers: each element is a word of four.
#include "gpu/dot4.cl"
#include "gpu/steps.cl"

#define SUM int
#define OVER_SLAB _Pragma("unroll 2")  // Without the dot product, one turn is long already.
#define MULTIPLY_ADD(sums, left, right)                                     \
    sums = (int4)(dot4(right.x, left, sums.x), dot4(right.y, left, sums.y), \
                  dot4(right.z, left, sums.z), dot4(right.w, left, sums.w))

#define ELEMENT_OF_A(batch, row, k) (int)data_word(ARGUMENTS, batch, row, k)
#define ELEMENT_OF_B(batch, k, column) \
    (int)weights[WEIGHTS_AT(batch, (INDEX)((uint)(k) / 8), column) + (uint)(k) % 8]

INLINE uint data_word(PARAMETERS, const INDEX batch, const INDEX row, const uint k) {
    const uint step = k / 8;
    const INDEX start = ELEMENT_AT(batch, row, step / STEPS, 0);
    return start < 0 ? PADDING_WORD : DATA_WORDS(start, (INDEX)(step % STEPS))[k % 8];
}
