// Convolution on blocks of 16 channels. The lanes hold the channels of the input and the features
// of the output, and shuffles bring each channel to every feature.
// The weights are [group][panel][block of channels][z][y][x][16 channels][TILE_COLUMNS features].
#include "intel_gpu/conv_tile.cl"
#include "intel_gpu/line.cl"

#define STEPS (CEIL_DIV(GROUP_CHANNELS, LANES) * WINDOW_ROWS)
#define TAP_WEIGHTS (LANES * TILE_COLUMNS)

SUB_GROUP_KERNEL void conv_blocked(PARAMETERS) {
    local float shared[SHARED_FLOATS];
    const Tile tile = this_tile(ARGUMENTS);
    const uint steps = tile.image < IMAGES ? STEPS : 0;

    float sums[TILE_ROWS][BLOCKS] = {{0.0f}};
    Carried long_sums = {{{0.0f}}, 0};
    ROLLED for (uint number = SLICE; number < steps; number += SLICES) {
        const Step step = step_of(ARGUMENTS, tile, number, STEPS);
        if (!INSIDE_Z(step.z) || !INSIDE_Y(step.y)) continue;
        const INDEX first = step.channels * LANES;
        const int channels = LANES_BEFORE(GROUP_CHANNELS, first);
        const INDEX channel =
            tile.group * GROUP_CHANNELS + first + (BLOCK_READS ? 0 : min(LANE, channels - 1));

        ROLLED for (int first_tap = 0; first_tap < KERNEL_X; first_tap += LINE_TAPS) {
            float line[LINE];
            read_line(ARGUMENTS, line, tile.image, channel, step.z, step.y,
                      INPUT_X(tile.x, first_tap), 0.0f);
            // The padding of the last block may hold NaN, which a weight of zero would not hide.
            if (channels < LANES)
                UNROLLED for (int at = 0; at < LINE; at++)
                    line[at] = LANE < channels ? line[at] : 0.0f;
            ROLLED for (int tap = first_tap; tap < first_tap + LINE_TAPS; tap++) {
                multiply_blocks(sums, line, LINE_AT(1, 0),
                                weights + (step.taps + tap) * TAP_WEIGHTS, channels);
                carry_tile(sums, &long_sums, LANES);
                // Moving the line keeps every register's number fixed without unrolling the taps.
                UNROLLED for (int at = DILATION_X; at < LINE; at++)
                    line[at - DILATION_X] = line[at];
            }
        }
    }
    add_carried(sums, &long_sums);
    store_tile(ARGUMENTS, tile, sums, shared);
}
