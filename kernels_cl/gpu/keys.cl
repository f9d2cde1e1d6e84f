// What the merge sort sorts, least first: a rank, and the index that it belongs to.
// No two keys are equal, so the outcome does not depend on the order in which work-items run.
#if WIDE_KEYS
typedef ulong2 Key;
#define KEY(rank, index) (ulong2)(rank, index)
#define INDEX_OF(key) ((uint)(key).y)
#define IS_BEFORE(a, b) ((a).x < (b).x || ((a).x == (b).x && (a).y < (b).y))
#define READ_KEY(keys, at) vload2(at, keys)
#define WRITE_KEY(keys, at, key) vstore2(key, at, keys)
#else
typedef ulong Key;
#define KEY(rank, index) upsample((uint)(rank), (uint)(index))
#define RANK_OF(key) ((uint)((key) >> 32))
#define INDEX_OF(key) ((uint)(key))
#define IS_BEFORE(a, b) ((a) < (b))
#define READ_KEY(keys, at) keys[at]
#define WRITE_KEY(keys, at, key) keys[at] = (key)
#endif
