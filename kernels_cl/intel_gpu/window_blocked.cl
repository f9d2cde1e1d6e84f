// Depthwise convolution and pooling on blocks of 16 features. Each lane keeps to its own feature,
// and a sub-group computes TILE_ROWS pixels along x.
// The weights are [block of features][channel of the group][y][x][16 features].
#include "intel_gpu/line.cl"
#include "gpu/taps.cl"

SUB_GROUP_KERNEL void window_blocked(PARAMETERS) {
    const uint id = THREAD_ID;
    const INDEX across = CEIL_DIV(OUT_X, TILE_ROWS), blocks = CEIL_DIV(FEATURES, LANES);
    const INDEX first_x = id % across * TILE_ROWS, out_y = id / across % OUT_Y;
    const INDEX block = id / across / OUT_Y % blocks, image = id / across / OUT_Y / blocks;
    const INDEX feature = block * LANES + LANE;
    if (image >= IMAGES) return;
    const INDEX channel = BLOCK_READS ? block * LANES : FIRST_CHANNEL(min(feature, FEATURES - 1));

    float folded[TILE_ROWS], totals[TILE_ROWS] = {0.0f};
    int terms = 0;
    UNROLLED for (int pixel = 0; pixel < TILE_ROWS; pixel++) folded[pixel] = PADDING;

    ROLLED for (INDEX step = 0; step < GROUP_CHANNELS * KERNEL_Y; step++) {
        const INDEX y = INPUT_Y(out_y, step % KERNEL_Y);
        if (!INSIDE_Y(y)) continue;
        ROLLED for (int first_tap = 0; first_tap < KERNEL_X; first_tap += LINE_TAPS) {
            float line[LINE];
            read_line(ARGUMENTS, line, image, channel + step / KERNEL_Y, 0, y,
                      INPUT_X(first_x, first_tap), PADDING);
            UNROLLED for (int tap = 0; tap < LINE_TAPS; tap++) {
#ifdef LOAD_WEIGHTS
                const INDEX taps = (block * GROUP_CHANNELS * KERNEL_Y + step) * KERNEL_X;
                const float weight = read_block(weights + (taps + first_tap + tap) * LANES);
#else
                const float weight = 1.0f;
#endif
                UNROLLED for (int pixel = 0; pixel < TILE_ROWS; pixel++)
                    folded[pixel] = with_tap(folded[pixel], line[LINE_AT(pixel, tap)], weight);
            }
            if (LONG_SUM && ends_run(&terms, LINE_TAPS))
                UNROLLED for (int pixel = 0; pixel < TILE_ROWS; pixel++)
                    CARRY(float, totals[pixel], folded[pixel]);
        }
    }
    if (LONG_SUM)
        UNROLLED for (int pixel = 0; pixel < TILE_ROWS; pixel++) folded[pixel] += totals[pixel];

    if (feature >= FEATURES) return;
    UNROLLED for (int pixel = 0; pixel < TILE_ROWS; pixel++)
        if (OUT_X % TILE_ROWS == 0 || first_x + pixel < OUT_X)
            store_window(ARGUMENTS, folded[pixel], image, feature, out_y, first_x + pixel);
}
