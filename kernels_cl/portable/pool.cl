// The maximum or the mean of each window, for WIDTH channels at once.
#include "common/division.cl"
#include "common/sums.cl"
#include "portable/vectors.cl"
#include "portable/window.cl"

#define TOTALS VECTOR_OF(TOTAL)

VECTORISED kernel void pool(PARAMETERS) {
    const INDEX item = get_global_id(0), blocks = CHANNELS / WIDTH;
    if (item >= COUNT)
        return;
    const INDEX image = item / (blocks * POSITIONS);
    const INDEX channel = (CHANNELS_ARE_ADJACENT ? item : item / POSITIONS) % blocks * WIDTH;
    const INDEX position = (CHANNELS_ARE_ADJACENT ? item / blocks : item) % POSITIONS;
    TOTALS total = (TOTAL)START, part = (TOTAL)0;
    INDEX counted = 0;
    AS_WRITTEN for (INDEX index = 0; index < TAPS; index++) {
        const Tap tap = locate_tap(ARGUMENTS, position, index);
        counted += COUNTS_PADDING ? tap.on_padded : tap.on_data;
        if (tap.on_data) {
            const TOTALS next = CONVERTED(TOTALS, LOADV_X(X_PLANE(image, channel) + tap.offset));
#if IS_MEAN
            ADD_TO_ROW_SUM(TOTALS, total, part, counted, next);
#else
            total = next > total || next != next ? next : total;
#endif
        }
    }
#if IS_MEAN && IS_F32
    total = JOIN(divide_, TOTALS)(total + part, (TOTALS)((TOTAL)counted));
#elif IS_MEAN
    total = (total + part) / (TOTAL)counted;
#endif
    STORE_VECTOR(CONVERTED(X_VECTOR, total), image, channel, position);
}
