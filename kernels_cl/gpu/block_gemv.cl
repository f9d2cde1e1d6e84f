// GEMV on block-quantized weights, in f32, for up to FEW_ROWS rows. It takes as long as reading the
// packed weights once. A team shares the steps of one column. BLOCK_SIZE is a multiple of 16.
#include "gpu/packed_levels.cl"
#include "gpu/team.cl"

INLINE float4 read_quad(PARAMETERS, const INDEX row, const INDEX k) {
#if IN_QUADS
    return LOADV_X(X_AT(row, k));
#else
#define OR_ZERO(at) (at < DEPTH ? LOAD_X(X_AT(row, at)) : 0.0f)
    return (float4)(OR_ZERO(k), OR_ZERO(k + 1), OR_ZERO(k + 2), OR_ZERO(k + 3));
#endif
}

// Adds the products of 16 levels, which lie in one block.
INLINE void add_levels(PARAMETERS, float sums[FEW_ROWS], uint4 words, const INDEX first,
                       const INDEX column) {
    const float zero = ZERO(first / BLOCK_SIZE, column);
    float parts[FEW_ROWS] = {0.0f};
    UNROLLED for (int quad = 0; quad < 4; quad++) {
        const float4 right = convert_float4(as_uchar4(words.x)) - zero;
        UNROLLED for (int row = 0; row < FEW_ROWS; row++) {
            const float4 left = read_quad(ARGUMENTS, min((INDEX)row, ROWS - 1), first + quad * 4);
            parts[row] = parts[row] + left.x * right.x + left.y * right.y + left.z * right.z +
                         left.w * right.w;
        }
        words = words.yzwx;
    }
    const float scale = SCALE(first / BLOCK_SIZE, column);
    UNROLLED for (int row = 0; row < FEW_ROWS; row++) sums[row] += parts[row] * scale;
}

TEAM_KERNEL void block_gemv(PARAMETERS) {
    local float shared[GROUP];
    const INDEX column = min(TEAM_ID, COLUMNS - 1);

    float sums[FEW_ROWS] = {0.0f};
    ROLLED for (INDEX step = MEMBER; step < CEIL_DIV(DEPTH, 32); step += TEAM) {
        uint8 words = read_levels(ARGUMENTS, step, column);
        ROLLED for (int first = 0; first < 32; first += 16) {
            add_levels(ARGUMENTS, sums, words.lo, step * 32 + first, column);
            words.lo = words.hi;
        }
    }
    UNROLLED for (int row = 0; row < FEW_ROWS; row++) {
        const float sum = team_fold(SUM, sums[row], shared);
        if (TEAM_ID < COLUMNS && MEMBER == 0 && row < ROWS) STORE_RESULT(sum, 0, row, column);
    }
}
