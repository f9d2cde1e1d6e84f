// The KEPT best of each row, in order, with one work-group a row. The row streams past a pool in
// local memory, which takes what beats the BATCH best so far and is sorted when it is nearly full.
// One pass over the row finds a BATCH of results, and the next pass the best of the rest.
#include "gpu/unroll.cl"

// A greater key is a better element. No two are equal, and none is 0 or ULONG_MAX.
// Among equal elements the lower index is the better, and NaN is greater than every number.
INLINE ulong key_of(const float element, const int index) {
    const uint bits = element == 0.0f ? 0 : as_uint(element);
    const uint rank = isnan(element) ? UINT_MAX : bits >> 31 ? ~bits : bits | 1u << 31;
    return upsample(LARGEST ? rank : ~rank, (uint)(INT_MAX - index));
}

// Batcher's bitonic sort of the first `count` keys, greatest first. The whole group must call it.
INLINE void sort_keys(local ulong *pool, const int count) {
    for (int slot = count + get_local_id(0); slot < POOL; slot += GROUP) pool[slot] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED for (int run = 2; run <= POOL; run *= 2)
        ROLLED for (int distance = run / 2; distance > 0; distance /= 2) {
            for (int pair = get_local_id(0); pair < POOL / 2; pair += GROUP) {
                const int low = 2 * pair - (pair & (distance - 1)), high = low + distance;
                const ulong first = pool[low], second = pool[high];
                const bool swaps = (first < second) == ((low & run) == 0);
                pool[low] = swaps ? second : first;
                pool[high] = swaps ? first : second;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
}

__attribute__((reqd_work_group_size(GROUP, 1, 1))) kernel void top_k(PARAMETERS) {
    local ulong pool[POOL];
    local int pooled;
    const INDEX row = get_group_id(0);
    const int item = get_local_id(0);

    ulong last_found = ULONG_MAX;
    ROLLED for (INDEX found = 0; found < KEPT; found += BATCH) {
        ulong to_beat = 0;
        if (item == 0) pooled = 0;
        ROLLED for (INDEX first = 0; first < LENGTH; first += GROUP) {
            const INDEX at = first + item;
            const ulong key = at < LENGTH ? key_of(LOAD_DATA(DATA_AT(row, at)), at) : 0;
            barrier(CLK_LOCAL_MEM_FENCE);
            if (key > to_beat && key < last_found) pool[atomic_inc(&pooled)] = key;
            barrier(CLK_LOCAL_MEM_FENCE);
            const int count = pooled;
            if (count + GROUP > POOL || first + GROUP >= LENGTH) {
                sort_keys(pool, count);
                to_beat = pool[BATCH - 1];
                if (item == 0) pooled = min(count, BATCH);
            }
        }
        for (INDEX place = found + item; place < min(found + BATCH, KEPT); place += GROUP) {
            const INDEX index = INT_MAX - (uint)pool[place - found];
            order[ORDER_AT(row, place)] = index;
            STORE_RESULT(LOAD_DATA(DATA_AT(row, index)), row, place);
        }
        last_found = to_beat;
    }
}
