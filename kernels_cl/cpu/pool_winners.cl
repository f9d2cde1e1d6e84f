// For each window of a maximum pool, the number of the tap that meets its first greatest element.

#include "cpu/window.cl"

INLINE floatv winning_taps(PARAMETERS, Pixel at, long channel, int lanes) {
    floatv best = 0.0f, winner = -1.0f;
    for (int tap = 0; tap < TAPS; tap++) {
        Pixel t = pixel_at(tap, TAPS_Z, TAPS_Y, TAPS_X);
        long z = SOURCE(at.z, t.z, Z), y = SOURCE(at.y, t.y, Y), x = SOURCE(at.x, t.x, X);
        if (!INSIDE(z, IN_Z) || !INSIDE(y, IN_Y) || !INSIDE(x, IN_X)) continue;
        long pixel = INPUT_PIXEL(PIXEL_INDEX(at.image, z, y, x, IN));
        floatv element = load_lanes(input + pixel + channel, 1, lanes);
        // NaN beats every number.
        intv wins = (winner < 0.0f) | (!(element <= best) & (best == best));
        best = wins ? element : best;
        winner = wins ? (floatv)(tap) : winner;
    }
    return winner;
}

kernel TASK void pool_winners(PARAMETERS) {
    EACH_OF_SHARE(index, IMAGES * OUT_Z * OUT_Y * OUT_X) {
        Pixel at = pixel_at(index, OUT_Z, OUT_Y, OUT_X);
        EACH_WHOLE_VECTOR_OF(CHANNELS, {
            floatv winner = winning_taps(ARGUMENTS, at, start, lanes);
            store_lanes(winner, winners + index * CHANNELS + start, 1, lanes);
        });
    }
}
