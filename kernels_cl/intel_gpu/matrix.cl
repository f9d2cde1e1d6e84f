// One step of a matrix product by a whole sub-group, in the layout of the extension
// cl_intel_subgroup_matrix_multiply_accumulate:
//   sums (HEIGHT x LANES) += a (HEIGHT x 32 bytes) * b (32 bytes x LANES).
//
//   a     Component m is row m. Its 32 bytes are spread over the lanes in order: 4 in each of 8
//         lanes, or 2 in each of 16. That is just how a block read delivers adjacent rows.
//   b     Each lane has one column: its 32 bytes in order, as 8 words.
//   sums  Each lane has one column, and component m is row m.
//
// OPERANDS names the elements: BYTES as in dot4.cl, F16 or BF16. With DPAS the step is one
// instruction of the matrix unit. The plain definition below is what an emulation runs instead,
// and for bytes it is also the kernel of GPUs that have only dp4a.
#include "gpu/fragments.cl"
#include "intel_gpu/sub_group.cl"

#define BYTES 1
#define F16 2
#define BF16 3

#if LANES == 8
#define SHARE int
#define READ_SHARES(from) COLUMN_OF(intel_sub_group_block_read)((global const uint *)(from))
#else
#define SHARE short
#define READ_SHARES(from) COLUMN_OF(intel_sub_group_block_read_us)((global const ushort *)(from))
#endif
#define SHARES COLUMN_OF(SHARE)
// An `a` whose rows are adjacent, from a multiple of 4 bytes. All lanes give the same address.
#define READ_ROWS(from) JOIN(as_, SHARES)(READ_SHARES(from))

#if OPERANDS == BYTES
#define SUM int
#else
#define SUM float
#endif
#define SUMS COLUMN_OF(SUM)

#if DPAS && !defined(EMULATED)

#if OPERANDS == F16
#define MATRIX_FUNCTION intel_sub_group_f16_f16_matrix_mad_k16
#elif OPERANDS == BF16
#define MATRIX_FUNCTION intel_sub_group_bf16_bf16_matrix_mad_k16
#elif UNSIGNED_BYTES
#define MATRIX_FUNCTION intel_sub_group_i8_u8_matrix_mad_k32
#else
#define MATRIX_FUNCTION intel_sub_group_i8_i8_matrix_mad_k32
#endif
#if UNSIGNED_BYTES
#define WORDS uint8
#else
#define WORDS int8
#endif

// Some compilers know the function but do not declare it.
SUMS __attribute__((overloadable)) MATRIX_FUNCTION(SHARES a, WORDS b, SUMS sums);

INLINE SUMS multiply_step(const SHARES a, const uint8 b, const SUMS sums) {
    return MATRIX_FUNCTION(a, JOIN(as_, WORDS)(b), sums);
}

#else

#if OPERANDS == BYTES
#include "gpu/dot4.cl"
#define ADD_WORD dot4
#else
#if OPERANDS == F16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define PAIR_IN(word) convert_float2(as_half2(word))
#else
#define PAIR_IN(word) as_float2((uint2)((word) << 16, (word) & 0xffff0000u))
#endif
#define ADD_WORD dot2
INLINE float dot2(const uint a, const uint b, const float sum) {
    const float2 left = PAIR_IN(a), right = PAIR_IN(b);
    return sum + left.x * right.x + left.y * right.y;
}
#endif

// Bytes 4 * word to 4 * word + 3 of a row of `a`.
INLINE uint word_of_row(const uint share, const int word) {
    if (LANES == 8) return FROM_LANE(share, word);
    return (FROM_LANE(share, 2 * word) & 0xffffu) | FROM_LANE(share, 2 * word + 1) << 16;
}

// Unrolled, the loops would take a CPU runtime many times as long to build.
#ifdef EMULATED
#define IN_STEP ROLLED
#else
#define IN_STEP UNROLLED
#endif

INLINE SUMS multiply_step(const SHARES a, uint8 b, const SUMS sums) {
    const union { SHARES all; SHARE row[HEIGHT]; } left = {a};
    union { SUMS all; SUM row[HEIGHT]; } result = {sums};
    IN_STEP for (int word = 0; word < 8; word++) {
        IN_STEP for (int row = 0; row < HEIGHT; row++)
            result.row[row] = ADD_WORD(word_of_row(left.row[row], word), b.s0, result.row[row]);
        b = b.s12345670;
    }
    return result.all;
}

#endif
