// The patches of winograd.cl: where they lie, and their transforms.

#include "cpu/microkernel.cl"
#include "cpu/window.cl"

#define SIDE (TILE + 2)
#define SIDE_Y (TILE_Y == 1 ? 1 : SIDE)
#define SIDE_X (TILE_X == 1 ? 1 : SIDE)
#define ELEMENTS (SIDE_Y * SIDE_X)
#define CHUNKS (CHUNKS_Y * CHUNKS_X)
#define PANELS CEIL_DIVIDE(FEATURES, PANEL_WIDTH)
#define CHANNEL_VECTORS CEIL_DIVIDE(CHANNELS, WIDTH)
#define DEPTH_VECTORS (CHUNKS * CHANNEL_VECTORS)
#define DEPTH ((DEPTH_VECTORS - CHANNEL_VECTORS) * WIDTH + CHANNELS)

// With BF16, what is transformed is rounded again, and multiplied in pairs of channels.
#if BF16
#define DEPTH_WORDS CEIL_DIVIDE(DEPTH, 2)
typedef VECTOR(ushort) transformedv;
// A NaN that comes from bf16 has no low bits that could carry into its sign.
#define TRANSFORMED(x) VECTOR(convert_ushort)((VECTOR(as_uint)(x) + 0x8000u) >> 16)
#else
#define DEPTH_WORDS DEPTH
typedef floatv transformedv;
#define TRANSFORMED(x) (x)
#endif

// Along AXIS: the number of patches, and the output position of step `step` in patch `at`.
#define PATCHES(AXIS) (CEIL_DIVIDE(OUT_##AXIS, TILE_##AXIS * DILATION_##AXIS) * DILATION_##AXIS)
#define PLACE(at, step, AXIS) \
    (((at) / DILATION_##AXIS * TILE_##AXIS + (step)) * DILATION_##AXIS + (at) % DILATION_##AXIS)

// Vectors from one element's products to the next. The extra one spreads them over the cache sets.
#define PRODUCT_PITCH (MOST_PATCHES * VECTORS + 1)

// The transforms evaluate polynomials at 0, +-NEAR, +-FAR (TILE 4 only) and infinity.
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

// In place, on SIDE vectors.
INLINE void transform_input(floatv *d) {
    floatv d0 = d[0], d1 = d[1], d2 = d[2], d3 = d[3];
#if TILE == 2
    d[0] = d2 - NEAR2 * d0;
    d[1] = d2 + NEAR * d1;
    d[2] = d2 - NEAR * d1;
    d[3] = d3 - NEAR2 * d1;
#else
    floatv d4 = d[4], d5 = d[5];
    floatv near_even = d4 - FAR2 * d2, near_odd = d3 - FAR2 * d1;
    floatv far_even = d4 - NEAR2 * d2, far_odd = d3 - NEAR2 * d1;
    d[0] = near_even - NEAR2 * (d2 - FAR2 * d0);
    d[1] = near_even + NEAR * near_odd;
    d[2] = near_even - NEAR * near_odd;
    d[3] = far_even + FAR * far_odd;
    d[4] = far_even - FAR * far_odd;
    d[5] = (d5 - FAR2 * d3) - NEAR2 * near_odd;
#endif
}

// In place, from SIDE vectors to the first TILE of them.
INLINE void transform_output(floatv *m) {
    floatv near_even = m[1] + m[2], near_odd = m[1] - m[2];
#if TILE == 2
    m[0] += near_even;
    m[1] = m[3] + NEAR * near_odd;
#else
    floatv far_even = m[3] + m[4], far_odd = m[3] - m[4];
    m[0] += near_even + far_even;
    m[1] = NEAR * near_odd + FAR * far_odd;
    m[2] = NEAR2 * near_even + FAR2 * far_even;
    m[3] = m[5] + NEAR * NEAR2 * near_odd + FAR * FAR2 * far_odd;
#endif
}

// In place, from SIDE transformed weights back to the three taps that they were made of.
INLINE void restore_taps(floatv *u) {
    u[0] *= TILE == 2 ? -NEAR2 : NEAR2 * FAR2;
    u[1] = (u[1] - u[2]) * (TILE == 2 ? NEAR : NEAR * (NEAR2 - FAR2));
    u[2] = u[SIDE - 1];
}

// Where the channels of each pixel of one chunk of a patch start.
INLINE void locate_pixels(PARAMETERS, Pixel patch, int chunk,
                          const global INPUT_STORED **pixels) {
    ROLLED for (int i = 0; i < ELEMENTS; i++) {
        long y = PLACE(patch.y, chunk / CHUNKS_X * 3 + i / SIDE_X, Y) - PAD_Y;
        long x = PLACE(patch.x, chunk % CHUNKS_X * 3 + i % SIDE_X, X) - PAD_X;
        const global INPUT_STORED *pixel =
            input + INPUT_PIXEL(PIXEL_INDEX(patch.image, 0, y, x, IN));
        pixels[i] = INSIDE(y, IN_Y) & INSIDE(x, IN_X) ? pixel : (const global INPUT_STORED *)zeros;
    }
}

// `count` channels of a pixel, which may be stored in bf16. The other lanes are zero.
INLINE floatv load_channels(const global INPUT_STORED *input, int count) {
    if (count == WIDTH) return LOADV_INPUT(0);
    float lanes[WIDTH];
    VECTOR(vstore)((floatv)(0.0f), 0, lanes);
    EACH_LANE(lane, count) lanes[lane] = LOAD_INPUT(lane);
    return VECTOR(vload)(0, lanes);
}
