// A sub-group is one hardware thread of an Intel GPU, and its 16 work-items are that thread's
// SIMD lanes. A thread has 4 KB of registers: 64 floats a lane, addresses and all.
#include "gpu/unroll.cl"

#ifndef LANES  // The kernels on matrix.cl may have 8.
#define LANES 16
#endif
#define LANE ((int)get_sub_group_local_id())
// The broadcast tells the compiler that all lanes have the same number. Without it, each address
// derived from the number takes two whole registers, and each test of it a divergent branch.
#define SUB_GROUP_ID ((int)sub_group_broadcast(get_sub_group_id(), 0u))
// Unsigned, which makes the divisions that take it apart cheaper.
#define THREAD_ID ((uint)get_group_id(0) * (GROUP / LANES) + SUB_GROUP_ID)
#define SUB_GROUP_KERNEL                              \
    __attribute__((intel_reqd_sub_group_size(LANES))) \
    __attribute__((reqd_work_group_size(GROUP, 1, 1))) kernel

// With a constant `lane` this is free: the instruction that uses it names that lane's register.
#define FROM_LANE(value, lane) intel_sub_group_shuffle(value, (uint)(lane))
