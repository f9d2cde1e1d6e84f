// Softmax over keys that arrive a tile at a time, so that no matrix of scores is ever stored.

// A product of a query and a key, scaled and masked. Keys past the end get no weight.
INLINE float score_of(PARAMETERS, const float product, const INDEX batch, const INDEX query,
                      const INDEX key) {
    if (key >= KEYS) return -INFINITY;
#ifdef LOAD_MASK
    const float added = LOAD_MASK(MASK_AT(batch, min(query, QUERIES - 1), key));
    return MASK_OVERWRITES && added <= SWAMPING ? added : product * SCALE + added;
#else
    return product * SCALE;
#endif
}

// exp(score - greatest), except that it is 0 and not NaN while all keys so far are masked out.
INLINE float weight_of(const float score, const float greatest) {
    return exp(score - (greatest == -INFINITY ? 0.0f : greatest));
}

// The total is 0 or NaN just where the weights of a plain softmax would be NaN.
INLINE float weighted_mean(const float sum, const float total) {
    return ZERO_NAN_WEIGHTS && !(total > 0.0f) ? 0.0f : sum / total;
}
