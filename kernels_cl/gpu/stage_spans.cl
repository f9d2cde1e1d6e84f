// Prepares the left operand of block_product.cl. An item takes one span of SPAN elements of a row.
//
// `staged` is [step][PADDED_ROWS][8 words], with zeros past the ends. With ROUNDS its elements are
// bytes: a span's greatest magnitude becomes 127. Otherwise they are the halves themselves, each
// four in the order 0, 2, 1, 3, as block_product.cl expands the levels.
// `factors` is [span][2][PADDED_ROWS]: the value of one unit, and the sum of the staged span.
#include "gpu/unroll.cl"

#define ELEMENT(k) (row < ROWS && (k) < DEPTH ? LOAD_X(X_AT(row, k)) : 0.0f)
#define QUAD(k) (float4)(ELEMENT(k), ELEMENT(k + 1), ELEMENT(k + 2), ELEMENT(k + 3))
#define WORD_AT(word) ((word) / 8 * PADDED_ROWS * 8 + row * 8 + (word) % 8)

kernel void stage_spans(PARAMETERS) {
    const INDEX row = get_global_id(0) % PADDED_ROWS, span = get_global_id(0) / PADDED_ROWS;
    if (span >= SPANS) return;
    const INDEX first = span * SPAN;
    float unit = 1.0f;
    float4 sums = 0.0f;
#if ROUNDS
    float greatest = 0.0f, poison = 0.0f;  // NaN if any element is not finite
    for (INDEX k = first; k < first + SPAN; k++) {
        const float element = ELEMENT(k);
        greatest = fmax(greatest, fabs(element));
        poison += element - element;
    }
    unit = greatest / 127 + poison;
    const float inverse = unit >= FLT_MIN ? 1 / unit : 0.0f;
#endif
    ROLLED for (INDEX k = first; k < first + SPAN; k += 4) {
#if ROUNDS
        const char4 bytes = convert_char4_sat_rte(QUAD(k) * inverse);
        staged[WORD_AT(k / 4)] = as_uint(bytes);
        sums += convert_float4(bytes);
#else
        const float4 quad = QUAD(k);
        vstore_half4(quad.xzyw, 0, (global half *)(staged + WORD_AT(k / 2)));
        sums += quad;
#endif
    }
    factors[2 * span * PADDED_ROWS + row] = unit;
    factors[(2 * span + 1) * PADDED_ROWS + row] = (sums.x + sums.y + sums.z + sums.w) * unit;
}
