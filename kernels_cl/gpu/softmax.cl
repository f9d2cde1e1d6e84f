// Softmax, or its LOGARITHM, with one team a row.
#include "gpu/share.cl"

TEAM_KERNEL void softmax(PARAMETERS) {
    local float shared[GROUP];
    Share share;
    load_share(ARGUMENTS, &share);

    float greatest = -INFINITY;
    FOR_SHARE(share, greatest = fmax(greatest, element))
    greatest = team_fold(MAXIMUM, greatest, shared);

    float total = 0.0f;
    FOR_SHARE(share, total += exp(element - greatest))
    total = team_fold(SUM, total, shared);

#if LOGARITHM
    const float logarithm = log(total);
    FOR_SHARE(share, STORE_RESULT(element - greatest - logarithm, share.row, at))
#else
    const float factor = 1.0f / total;
    FOR_SHARE(share, STORE_RESULT(exp(element - greatest) * factor, share.row, at))
#endif
}
