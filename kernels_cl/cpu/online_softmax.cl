// The steps of an online softmax that the flash attention kernels share.

#include "cpu/functions.cl"

INLINE floatv with_mask(floatv scores, floatv mask) {
    if (!MASK_OVERWRITES) return scores + mask;
    return mask <= SWAMPING ? mask : scores + mask;
}

// A weight or a factor as the values meet it. Where NaN weights count as zero, only the total of
// the weights learns of them, so that a sum of values is NaN just if a value is not finite.
INLINE floatv for_values(floatv weight) {
    return ZERO_NAN_WEIGHTS ? (weight > 0.0f ? weight : (floatv)(0.0f)) : weight;
}

// What the sums of values are multiplied by. A total is zero if every key was masked, and NaN if a
// score was.
INLINE floatv normalizing_factor(floatv total) {
    return ZERO_NAN_WEIGHTS ? (total > 0.0f ? 1.0f / total : (floatv)(0.0f)) : 1.0f / total;
}

// Multiply a sum over the keys so far by `shrink`. A long one is carried first.
INLINE void shrink_sum(floatv *sum, floatv *carried_sum, floatv shrink) {
    if (LONG_SUM) {
        CARRY(floatv, *carried_sum, *sum);
        *carried_sum *= shrink;
    }
    *sum *= shrink;
}

// Lane i of the result is the sum of the lanes of square[i], which is overwritten.
INLINE floatv sum_of_each(floatv square[WIDTH]) {
    UNROLL for (int count = WIDTH / 2; count > 0; count /= 2)
        UNROLL for (int i = 0; i < WIDTH / 2; i++)
            if (i < count)
                square[i] = (floatv)(square[2 * i].even, square[2 * i + 1].even) +
                            (floatv)(square[2 * i].odd, square[2 * i + 1].odd);
    return square[0];
}
