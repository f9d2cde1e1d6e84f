// Layer, instance and group normalisation, or RMS normalisation if not CENTRED. One team a row.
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

    float mean = 0.0f, squares;
#if CENTRED
    FOLD_ROW(share, mean, SUM, element);
    mean /= LENGTH;
#endif
    // A pass of its own: the mean of squares less the squared mean would cancel.
    FOLD_ROW(share, squares, SUM, (element - mean) * (element - mean));
    const float factor = 1.0f / sqrt(squares / LENGTH + EPSILON);

    FOR_READ(share, 0, store_scaled(ARGUMENTS, (element - mean) * factor, share.row, at))
}
