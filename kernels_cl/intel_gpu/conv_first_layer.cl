// Convolution of a few planar channels, such as an image's three. Blocks of 16 channels would be
// mostly padding, so here the lanes hold neighbouring pixels of the input.
// The weights are [group][panel][channel][z][y][x][TILE_COLUMNS features].
#include "intel_gpu/conv_tile.cl"

#define STEPS (GROUP_CHANNELS * WINDOW_ROWS)
#define PIXEL_AT(pixel, tap) ((pixel) * STRIDE_X + (tap) * DILATION_X)
#define LINE_BLOCKS (PIXEL_AT(TILE_ROWS - 1, KERNEL_X - 1) / LANES + 1)

SUB_GROUP_KERNEL void conv_first_layer(PARAMETERS) {
    local float shared[SHARED_FLOATS];
    const Tile tile = this_tile(ARGUMENTS);
    const uint steps = tile.image < IMAGES ? STEPS : 0;

    float sums[TILE_ROWS][BLOCKS] = {{0.0f}};
    Carried long_sums = {{{0.0f}}, 0};
    ROLLED for (uint number = SLICE; number < steps; number += SLICES) {
        const Step step = step_of(ARGUMENTS, tile, number, STEPS);
        if (!INSIDE_Z(step.z) || !INSIDE_Y(step.y)) continue;
        const INDEX channel = tile.group * GROUP_CHANNELS + step.channels;

        float line[LINE_BLOCKS];
        UNROLLED for (int block = 0; block < LINE_BLOCKS; block++) {
            const INDEX x = INPUT_X(tile.x, 0) + block * LANES + LANE;
            line[block] =
                INSIDE_X(x) ? LOAD_DATA(DATA_AT(tile.image, channel, step.z, step.y, x)) : 0.0f;
        }
        UNROLLED for (int tap = 0; tap < KERNEL_X; tap++)
            UNROLLED for (int block = 0; block < BLOCKS; block++) {
                const float weight =
                    read_block(weights + (step.taps + tap) * TILE_COLUMNS + block * LANES);
                UNROLLED for (int pixel = 0; pixel < TILE_ROWS; pixel++) {
                    const int at = PIXEL_AT(pixel, tap);
                    sums[pixel][block] += FROM_LANE(line[at / LANES], at % LANES) * weight;
                }
            }
        carry_tile(sums, &long_sums, KERNEL_X);
    }
    add_carried(sums, &long_sums);
    store_tile(ARGUMENTS, tile, sums, shared);
}
