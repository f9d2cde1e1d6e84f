// Flash attention on the matrix units. Each lane owns one query, and a sub-group takes the keys 16
// at a time. Both products are transposed: scores = keys * queries, then sums += values * weights.
// So a lane gets its own 16 scores, and their weights are its `b` for the second product as they
// stand. The softmax needs no shuffle.
//
// stage_steps.cl has put the keys and the transposed values into steps, so that one block read
// gives an `a`: [batch][step][PADDED_KEYS] and [batch][16 keys][PADDED_COLUMNS], each of 8 words.
// A sub-group keeps FRAGMENTS x 8 columns of the result. A wider head goes to several.
#include "intel_gpu/matrix.cl"

#define STEPS CEIL_DIV(DEPTH, 16)
#define TILE_COLUMNS (FRAGMENTS * 8)
#define FOR_PARTS(part) UNROLLED for (int part = 0; part < FRAGMENTS; part++)
#define FOR_KEYS(key) UNROLLED for (int key = 0; key < 16; key++)

// 16 floats as the elements of a step.
INLINE uint8 narrowed(const float16 elements) {
#if OPERANDS == F16
    uint8 words;
    vstore_half16_rte(elements, 0, (private half *)&words);
    return words;
#else
    const uint16 bits = as_uint16(elements), nearest = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return as_uint8(convert_ushort16(select(nearest, (uint16)0x7fc0, isnan(elements))));
#endif
}

// A step of this lane's query. It is rounded if it comes as floats, as it does after RoPE.
INLINE uint8 read_query(PARAMETERS, const INDEX batch, const INDEX query, const int step) {
    float elements[16];
    UNROLLED for (int at = 0; at < 16; at++) {
        const int feature = step * 16 + at;
        elements[at] = feature < DEPTH ? LOAD_Q(Q_AT(batch, query, feature)) : 0.0f;
    }
    return narrowed(vload16(0, elements));
}

// Clears this lane's share of the values from key `count` on. No weight would hide a NaN there.
INLINE SHARE kept_values(const int count) {
    if (LANES == 16) return LANE < count ? -1 : 0;
    return (2 * LANE < count ? 0xffff : 0) | (2 * LANE + 1 < count ? 0xffff0000 : 0);
}

SUB_GROUP_KERNEL void attention_dpas(PARAMETERS) {
    local uint8 queries[STEPS][GROUP];  // Each item's own: the registers have no room for them.
    const uint id = THREAD_ID, across = PADDED_COLUMNS / TILE_COLUMNS;
    const uint tiles = CEIL_DIV(QUERIES, LANES), tile = id / across;
    const INDEX first_column = id % across * TILE_COLUMNS, first_query = tile % tiles * LANES;
    const INDEX split = tile / tiles % SPLITS, batch = tile / tiles / SPLITS;
    if (batch >= BATCHES) return;
    const INDEX query = min(first_query + LANE, QUERIES - 1);
    const Keys seen = keys_of(ARGUMENTS, batch, split, first_query, LANES);
    ROLLED for (int step = 0; step < STEPS; step++)
        queries[step][get_local_id(0)] = read_query(ARGUMENTS, batch, query, step);

    float8 sums[FRAGMENTS], carried_sums[FRAGMENTS];
    FOR_PARTS(part) sums[part] = carried_sums[part] = 0.0f;
    float total = 0.0f, carried_total = 0.0f, greatest = -INFINITY;

    ROLLED for (INDEX first_key = seen.first; first_key < seen.end; first_key += 16) {
        float16 products = 0.0f;
        global const uint *from = keys + (batch * STEPS * PADDED_KEYS + first_key) * 8;
        ROLLED for (int step = 0; step < STEPS; step++, from += PADDED_KEYS * 8) {
            const uint8 b = queries[step][get_local_id(0)];
            products.lo = multiply_step(READ_ROWS(from), b, products.lo);
            products.hi = multiply_step(READ_ROWS(from + 64), b, products.hi);
        }

        float scores[16], highest = greatest;
        vstore16(products, 0, scores);
        FOR_KEYS(key) {
            scores[key] = score_of(ARGUMENTS, seen, scores[key], batch, query, first_key + key);
            highest = fmax(highest, scores[key]);
        }
        const float fading = weight_of(greatest, highest);
        greatest = highest;
        FADE(float, total, carried_total, fading);
        FOR_KEYS(key) {
            // A few bits less than `exp` gives, which the rounding to 16 bits drops anyway.
            const float weight = native_exp(scores[key] - (highest == -INFINITY ? 0.0f : highest));
            total += weight;
            scores[key] = for_values(weight);
        }

        const uint8 weights = narrowed(vload16(0, scores));
        const SHARE kept = kept_values(min(seen.end - first_key, (INDEX)16));
        const INDEX line = (batch * PADDED_KEYS + first_key) / 16;
        from = values + (line * PADDED_COLUMNS + first_column) * 8;
        FOR_PARTS(part) {
            FADE(float8, sums[part], carried_sums[part], for_values(fading));
            const SHARES a = READ_ROWS(from + part * 64) & kept;
            sums[part] = multiply_step(a, weights, sums[part]);
        }
    }

    if (first_query + LANE >= QUERIES) return;
    total = whole_sum(total, carried_total);
    if (LONG_SUM) FOR_PARTS(part) sums[part] += carried_sums[part];
    // Storing 8 columns and moving the others down keeps the epilogue's code short.
    const INDEX end = min(first_column + TILE_COLUMNS, (INDEX)COLUMNS);
    ROLLED for (INDEX first = first_column; first < end; first += 8) {
        float part[8];
        vstore8(sums[0], 0, part);
        UNROLLED for (int at = 0; at < 8; at++)
            if (COLUMNS % 8 == 0 || first + at < COLUMNS)
                finish(ARGUMENTS, part[at], total, greatest, batch, split, query, first + at);
        FOR_PARTS(next) if (next > 0) sums[next - 1] = sums[next];
    }
}
