// Softmax, or its LOGARITHM, with one team a row.
#include "gpu/share.cl"

TEAM_KERNEL void softmax(PARAMETERS) {
    local float shared[GROUP];
    Share share;
    load_share(ARGUMENTS, &share);

    float greatest, total;
    FOLD_ROW(share, greatest, MAXIMUM, element);
#if LOGARITHM
    // The greatest elements each add 1, which would round the small ones away. They are counted.
    float ones;
    FOLD_ROW(share, total, SUM, element - greatest == 0.0f ? 0.0f : exp(element - greatest));
    FOLD_ROW(share, ones, SUM, element - greatest == 0.0f ? 1.0f : 0.0f);
    const float logarithm = log1p(total + (ones - 1.0f));
    FOR_READ(share, 0, STORE_RESULT(element - greatest - logarithm, share.row, at))
#else
    FOLD_ROW(share, total, SUM, exp(element - greatest));
    const float factor = 1.0f / total;
    FOR_READ(share, 0, STORE_RESULT(exp(element - greatest) * factor, share.row, at))
#endif
}
