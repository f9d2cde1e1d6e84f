// What depthwise convolution and pooling do differently with the elements under a window.
#include "common/division.cl"
#include "gpu/window.cl"
#include "gpu/fold.cl"
#include "gpu/bias.cl"

#define PADDING identity_of(HOW)
#define FIRST_CHANNEL(feature) ((feature) / GROUP_FEATURES * GROUP_CHANNELS)

// Pooling has no weights. The sum is one expression, so that it becomes one multiply-add.
INLINE float with_tap(const float folded, const float element, const float weight) {
    return HOW == SUM ? folded + element * weight : fold(HOW, folded, element);
}

// How many taps of a window that starts at `first` lie in [low, high).
INLINE int taps_within(const INDEX first, const int taps, const int step, const INDEX low,
                       const INDEX high) {
    int count = 0;
    for (int tap = 0; tap < taps; tap++)
        count += first + tap * step >= low && first + tap * step < high;
    return count;
}

INLINE void store_window(PARAMETERS, float folded, const INDEX image, const INDEX feature,
                         const INDEX y, const INDEX x) {
#if AVERAGE
    const int down = taps_within(INPUT_Y(y, 0), KERNEL_Y, DILATION_Y, COUNTED_FROM_Y, COUNTED_TO_Y);
    const int across =
        taps_within(INPUT_X(x, 0), KERNEL_X, DILATION_X, COUNTED_FROM_X, COUNTED_TO_X);
    folded = divide_float(folded, down * across);
#endif
    STORE_RESULT(WITH_BIAS(folded, feature), image, feature, 0, y, x);
}
