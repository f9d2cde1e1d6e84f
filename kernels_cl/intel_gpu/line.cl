// The input pixels under TILE_ROWS neighbouring outputs, for 16 channels: one in each lane.
// A line serves LINE_TAPS taps: a whole row of the window if that fits in registers, or else one.
#include "intel_gpu/block_read.cl"
#include "gpu/window.cl"

#define LINE_STEP (LINE_TAPS == 1 ? STRIDE_X : 1)
#define LINE_AT(pixel, tap) (((pixel) * STRIDE_X + (tap) * DILATION_X) / LINE_STEP)
#define LINE (LINE_AT(TILE_ROWS - 1, LINE_TAPS - 1) + 1)

// With BLOCK_READS, `channel` is the first of a block. Otherwise each lane gives its own.
INLINE void read_line(PARAMETERS, float line[LINE], const INDEX image, const INDEX channel,
                      const INDEX z, const INDEX y, const INDEX first_x, const float padding) {
#if BLOCK_READS && ADJACENT_PIXELS && LINE_STEP == 1 && LINE == 8
    if (first_x >= 0 && first_x + LINE <= IN_X) {
        global const DATA_STORED *from = data + DATA_AT(image, channel, z, y, first_x);
        read_4_blocks(from, line);
        read_4_blocks(from + 4 * LANES, line + 4);
        return;
    }
#endif
    // Lane n works out where pixel n is, for all lanes. A pixel in the padding is read from the
    // edge and masked out. That needs no branch and no flag, so all reads are in flight at once.
    const INDEX lane_x = first_x + LANE * LINE_STEP, x = clamp(lane_x, (INDEX)0, IN_X - 1);
    const int masks = INSIDE_X(lane_x) ? -1 : 0;
#if BLOCK_READS
    const INDEX offsets = DATA_AT(image, channel, z, y, x);
#endif
    UNROLLED for (int at = 0; at < LINE; at++) {
#if BLOCK_READS
        const float pixel = read_block(data + FROM_LANE(offsets, at));
#else
        const INDEX its_x = FROM_LANE(x, at);
        const float pixel = LOAD_DATA(DATA_AT(image, channel, z, y, its_x));
#endif
        line[at] = bitselect(padding, pixel, as_float(FROM_LANE(masks, at)));
    }
}
