// Layer normalisation, or RMS normalisation if not CENTRED, with one team a row.
#include "gpu/share.cl"

INLINE void store_scaled(PARAMETERS, float normal, const INDEX row, const INDEX at) {
    normal *= LOAD_SCALE(SCALE_AT(row, at));
#ifdef LOAD_BIAS
    normal += LOAD_BIAS(BIAS_AT(row, at));
#endif
    STORE_RESULT(normal, row, at);
}

TEAM_KERNEL void layer_norm(PARAMETERS) {
    local float shared[GROUP];
    Share share;
    load_share(ARGUMENTS, &share);

    float mean = 0.0f;
#if CENTRED
    FOR_SHARE(share, mean += element)
    mean = team_fold(SUM, mean, shared) / LENGTH;
#endif

    // A pass of its own: the mean of squares less the squared mean would cancel.
    float squares = 0.0f;
    FOR_SHARE(share, squares += (element - mean) * (element - mean))
    const float factor = 1.0f / sqrt(team_fold(SUM, squares, shared) / LENGTH + EPSILON);

    FOR_SHARE(share, store_scaled(ARGUMENTS, (element - mean) * factor, share.row, at))
}
