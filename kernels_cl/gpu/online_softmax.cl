// The online softmax of flash attention. Keys arrive a tile at a time, and no scores are stored.
#include "common/sums.cl"

INLINE float masked(const float score, const float added) {
    return MASK_OVERWRITES && added <= SWAMPING ? added : score + added;
}

// exp(score - greatest), except that it is 0 and not NaN while all keys so far are masked out.
INLINE float weight_of(const float score, const float greatest) {
    return exp(score - (greatest == -INFINITY ? 0.0f : greatest));
}

// A weight or a factor as the values meet it. Where NaN weights count as zero, only the total of
// the weights learns of them, so that a sum of values is NaN just if a value is not finite.
INLINE float for_values(const float weight) {
    return ZERO_NAN_WEIGHTS ? fmax(weight, 0.0f) : weight;
}

// Multiplies a sum over the keys so far by `fading`. A long one is carried first.
#define FADE(type, sum, carried_sum, fading) \
    do {                                     \
        if (LONG_SUM) {                      \
            CARRY(type, carried_sum, sum);   \
            carried_sum *= (fading);         \
        }                                    \
        sum *= (fading);                     \
    } while (0)

INLINE float whole_sum(const float sum, const float carried_sum) {
    return LONG_SUM ? carried_sum + sum : sum;
}

// The total is 0 or NaN just where the weights of a plain softmax would be NaN. All columns share
// its inverse: a correctly rounded division takes an Intel GPU over a hundred instructions.
INLINE float weighted_mean(const float sum, const float total) {
    return ZERO_NAN_WEIGHTS && !(total > 0.0f) ? 0.0f * sum : sum * (1.0f / total);
}
