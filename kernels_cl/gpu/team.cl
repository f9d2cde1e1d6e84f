// A work-group of GROUP items is cut into teams of TEAM members, and each team works on one row.
// Neighbouring items must read neighbouring elements. So they are members of one team if a row
// is contiguous, and if not the teams are INTERLEAVED: neighbours work on neighbouring rows.
#include "gpu/unroll.cl"

#if SUB_GROUPS
#include "intel_gpu/sub_group.cl"
#define TEAM_KERNEL SUB_GROUP_KERNEL
#define ITEM ((int)get_sub_group_id() * LANES + LANE)
#else
#define TEAM_KERNEL __attribute__((reqd_work_group_size(GROUP, 1, 1))) kernel
#define ITEM ((int)get_local_id(0))
#endif

#define TEAMS (GROUP / TEAM)
#define MEMBER (INTERLEAVED ? ITEM / TEAMS : ITEM % TEAM)
#define MEMBER_STEP (INTERLEAVED ? TEAMS : 1)
#define TEAM_ID ((INDEX)get_group_id(0) * TEAMS + (INTERLEAVED ? ITEM % TEAMS : ITEM / TEAM))

// How many members can combine their values by shuffles, with no barrier.
#if SUB_GROUPS && !INTERLEAVED
#define SHUFFLING (TEAM < LANES ? TEAM : LANES)
#else
#define SHUFFLING 1
#endif

#include "gpu/fold.cl"

// The fold of all members' values, for each of them. The whole work-group must call it.
INLINE float team_fold(const int how, float value, local float *shared) {
#if SHUFFLING > 1
    UNROLLED for (uint distance = 1; distance < SHUFFLING; distance *= 2)
        value = fold(how, value, intel_sub_group_shuffle_xor(value, distance));
#endif
#if TEAM > SHUFFLING
    shared[ITEM] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int distance = TEAM / 2; distance >= SHUFFLING; distance /= 2) {
        if (MEMBER < distance)
            shared[ITEM] = value = fold(how, value, shared[ITEM + distance * MEMBER_STEP]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    value = shared[ITEM - MEMBER * MEMBER_STEP];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    return value;
}
