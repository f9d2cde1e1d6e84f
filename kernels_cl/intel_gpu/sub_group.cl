// A sub-group is one hardware thread of an Intel GPU, and its 16 work-items are that thread's
// SIMD lanes. A thread has 4 KB of registers: 64 floats a lane, addresses and all.
#include "gpu/unroll.cl"

#define LANES 16
#define LANE ((int)get_sub_group_local_id())
#define SUB_GROUP_ID ((int)get_sub_group_id())
#define SUB_GROUP_KERNEL                              \
    __attribute__((intel_reqd_sub_group_size(LANES))) \
    __attribute__((reqd_work_group_size(GROUP, 1, 1))) kernel

// With a constant `lane` this is free: the instruction that uses it names that lane's register.
#define FROM_LANE(value, lane) intel_sub_group_shuffle(value, (uint)(lane))
