// What intel_gpu/matrix.cl offers, for bytes, with no sub-groups: each item reads the rows itself.
// LANES neighbouring items read the same ones, which a GPU serves as one broadcast.
#include "gpu/dot4.cl"
#include "gpu/fragments.cl"
#include "gpu/unroll.cl"

#define LANE ((int)get_local_id(0) % LANES)
#define SUB_GROUP_ID ((int)get_local_id(0) / LANES)
#define THREAD_ID ((uint)get_global_id(0) / LANES)
#define SUB_GROUP_KERNEL __attribute__((reqd_work_group_size(GROUP, 1, 1))) kernel

#define SUMS COLUMN_OF(int)
#define SHARES global const uint *
#define READ_ROWS(from) (from)

INLINE int dot16(const uint4 a, const uint4 b, const int sum) {
    return dot4(a.w, b.w, dot4(a.z, b.z, dot4(a.y, b.y, dot4(a.x, b.x, sum))));
}

INLINE SUMS multiply_step(SHARES a, const uint8 b, const SUMS sums) {
    global const uint4 *rows = (global const uint4 *)a;
    union { SUMS all; int row[HEIGHT]; } result = {sums};
    UNROLLED for (int row = 0; row < HEIGHT; row++) {
        result.row[row] = dot16(rows[2 * row], b.lo, result.row[row]);
        result.row[row] = dot16(rows[2 * row + 1], b.hi, result.row[row]);
    }
    return result.all;
}
