// A CachedAttention as batches of queries. A batch is one head of keys of one sequence. Its queries
// are those of all the heads that share it, position by position, so they read the cache together.
//
// The keys are cut into SPLITS if there are too few queries to fill the device, as for one token
// (flash decoding), or too many keys for a plain sum. Each split leaves a part for each query: the
// sums of its columns, then the total of its weights and its greatest score.
#include "common/cached_attention.cl"
#include "gpu/online_softmax.cl"

#define ROW_OF(batch) ((batch) / GROUPS)
#define HEAD_OF(batch, query) ((batch) % GROUPS * MEMBERS + (query) % MEMBERS)
#define POSITION_OF(query) (min((INDEX)(query), QUERIES - 1) / MEMBERS)
#define PART_AT(batch, split, query) \
    ((((batch) * SPLITS + (split)) * QUERIES + (query)) * (COLUMNS + 2))
