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
#if BLOCK_READS && ADJACENT_PIXELS && LINE_STEP == 1 && LINE >= 8
    if (first_x >= 0 && first_x + LINE <= IN_X) {
        global const DATA_STORED *from = data + DATA_AT(image, channel, z, y, first_x);
        UNROLLED for (int at = 0; at + 8 <= LINE; at += 8) read_8_blocks(from + at * LANES, line + at);
        UNROLLED for (int at = LINE / 8 * 8; at < LINE; at++) line[at] = read_block(from + at * LANES);
        return;
    }
#endif
    // Reading a clamped pixel and dropping it needs no branch, so all reads are in flight at once.
    UNROLLED for (int at = 0; at < LINE; at++) {
        const INDEX x = first_x + at * LINE_STEP;
        const INDEX offset = DATA_AT(image, channel, z, y, clamp(x, (INDEX)0, IN_X - 1));
#if BLOCK_READS
        const float pixel = read_block(data + offset);
#else
        const float pixel = LOAD_DATA(offset);
#endif
        line[at] = INSIDE_X(x) ? pixel : padding;
    }
}
