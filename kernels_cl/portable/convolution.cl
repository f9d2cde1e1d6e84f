// A tile is one vector of features at TILE_POSITIONS positions, which lie SPACING apart.
#include "common/sums.cl"
#include "portable/vectors.cl"
#include "portable/window.cl"

#define SUMS VECTOR_OF(SUM)

VECTORISED kernel void convolution(PARAMETERS) {
    const INDEX tile = get_global_id(0);
    if (tile >= TILES)
        return;
    const INDEX strip = tile % STRIPS, blocks = (FEATURES + WIDTH - 1) / WIDTH;
    const INDEX feature = tile / STRIPS % blocks * WIDTH, image = tile / STRIPS / blocks;
    const INDEX first_position = strip / SPACING * SPACING * TILE_POSITIONS + strip % SPACING;
    const INDEX first_channel = feature / GROUP_FEATURES * GROUP_CHANNELS;

    SUMS sums[TILE_POSITIONS], totals[TILE_POSITIONS];
    int terms = 0;
    UNROLLED for (int p = 0; p < TILE_POSITIONS; p++) {
        totals[p] = (SUM)0;
#if HAS_BIAS
        sums[p] = CONVERTED(SUMS, LOADV_BIAS(feature));
#else
        sums[p] = (SUM)0;
#endif
    }
    AS_WRITTEN for (INDEX tap = 0; tap < TAPS; tap++) {
        Tap taps[TILE_POSITIONS];
        bool meets_data = false;
        UNROLLED for (int p = 0; p < TILE_POSITIONS; p++) {
            taps[p] = locate_tap(ARGUMENTS, first_position + p * SPACING, tap);
            meets_data |= taps[p].on_data;
        }
        if (!meets_data)
            continue;
        AS_WRITTEN for (INDEX channel = 0; channel < GROUP_CHANNELS; channel++) {
            const SUMS weights = CONVERTED(SUMS, LOADV_FILTERS(FILTER_AT(feature, channel, tap)));
            const INDEX plane = X_PLANE(image, first_channel + channel);
            UNROLLED for (int p = 0; p < TILE_POSITIONS; p++) {
                const SUM element = LOAD_X(plane + taps[p].offset);
                sums[p] += (SUM)(taps[p].on_data ? element : 0) * weights;
            }
            if (LONG_SUM && ends_run(&terms, 1))
                UNROLLED for (int p = 0; p < TILE_POSITIONS; p++)
                    CARRY(SUMS, totals[p], sums[p]);
        }
    }
    // Indexing `sums` by a variable would keep it out of registers; unrolling repeats the epilogue.
    SUMS finished[TILE_POSITIONS];
    UNROLLED for (int p = 0; p < TILE_POSITIONS; p++)
        finished[p] = LONG_SUM ? totals[p] + sums[p] : sums[p];
    for (int p = 0; p < TILE_POSITIONS && first_position + p * SPACING < POSITIONS; p++)
        STORE_VECTOR(finished[p], image, feature, first_position + p * SPACING);
}
