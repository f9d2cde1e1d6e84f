// What the flash attention kernels ask about an Attention. cache_operands.cl answers alike.
#include "gpu/online_softmax.cl"

#define SPLITS 1

// The keys that `count` queries from `first_query` on must go through.
typedef struct {
    INDEX first, end;
} Keys;

INLINE Keys keys_of(PARAMETERS, const INDEX batch, const INDEX split, const INDEX first_query,
                    const int count) {
    return (Keys){0, KEYS};
}

// A product of a query and a key, scaled and masked. Keys past the end get no weight.
INLINE float score_of(PARAMETERS, const Keys seen, const float product, const INDEX batch,
                      const INDEX query, const INDEX key) {
    if (key >= KEYS) return -INFINITY;
#ifdef LOAD_MASK
    return masked(product * SCALE, LOAD_MASK(MASK_AT(batch, min(query, QUERIES - 1), key)));
#else
    return product * SCALE;
#endif
}

// `sum` and `total` are of weights that are relative to the score `greatest`.
INLINE void finish(PARAMETERS, const float sum, const float total, const float greatest,
                   const INDEX batch, const INDEX split, const INDEX query, const INDEX column) {
    STORE_RESULT(weighted_mean(sum, total), batch, query, column);
}
