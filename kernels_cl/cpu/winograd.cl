// 3x3 convolution by Winograd's minimal filtering, F(TILE x TILE, 3 x 3) for a TILE of 2 or 4.
//
// A patch of SIDE x SIDE input pixels is transformed, multiplied element by element with the
// transformed weights, summed over channels, and transformed back into TILE x TILE outputs: 2.25
// or 4 times fewer multiplications. The sums over channels are SIDE x SIDE matrix products.
//
// A task takes a block of patches through all three stages, so that what lies between them stays
// in the core's cache. There is one work-item a core, each with its own part of `scratch`.
// Weights are packed as [panel][element][channel].

#include "cpu/finish.cl"
#include "cpu/tile.cl"
#include "cpu/window.cl"

#define SIDE (TILE + 2)
#define PANELS CEIL_DIVIDE(FEATURES, PANEL_WIDTH)
#define PATCHES_Y CEIL_DIVIDE(OUT_Y, TILE)
#define PATCHES_X CEIL_DIVIDE(OUT_X, TILE)
#define CHANNEL_VECTORS CEIL_DIVIDE(CHANNELS, WIDTH)

// Vectors from one element's matrix to the next. The extra one keeps them in different cache sets.
#define PATCH_PITCH (MOST_PATCHES * CHANNEL_VECTORS + 1)
#define PRODUCT_PITCH (MOST_PATCHES * VECTORS + 1)

// The transforms evaluate polynomials at 0, +-NEAR, +-FAR (TILE 4 only) and infinity.
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

// In place, on SIDE vectors that are `step` apart.
INLINE void transform_input(floatv *d, int step) {
    floatv d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step];
#if TILE == 2
    d[0] = d2 - NEAR2 * d0;
    d[step] = d2 + NEAR * d1;
    d[2 * step] = d2 - NEAR * d1;
    d[3 * step] = d3 - NEAR2 * d1;
#else
    floatv d4 = d[4 * step], d5 = d[5 * step];
    floatv near_even = d4 - FAR2 * d2, near_odd = d3 - FAR2 * d1;
    floatv far_even = d4 - NEAR2 * d2, far_odd = d3 - NEAR2 * d1;
    d[0] = near_even - NEAR2 * (d2 - FAR2 * d0);
    d[step] = near_even + NEAR * near_odd;
    d[2 * step] = near_even - NEAR * near_odd;
    d[3 * step] = far_even + FAR * far_odd;
    d[4 * step] = far_even - FAR * far_odd;
    d[5 * step] = (d5 - FAR2 * d3) - NEAR2 * near_odd;
#endif
}

// In place, from SIDE vectors that are `step` apart to the first TILE of them.
INLINE void transform_output(floatv *m, int step) {
    floatv near_even = m[step] + m[2 * step], near_odd = m[step] - m[2 * step];
#if TILE == 2
    m[0] += near_even;
    m[step] = m[3 * step] + NEAR * near_odd;
#else
    floatv far_even = m[3 * step] + m[4 * step], far_odd = m[3 * step] - m[4 * step];
    m[0] += near_even + far_even;
    m[step] = NEAR * near_odd + FAR * far_odd;
    m[2 * step] = NEAR2 * near_even + FAR2 * far_even;
    m[3 * step] = m[5 * step] + NEAR * NEAR2 * near_odd + FAR * FAR2 * far_odd;
#endif
}

INLINE void transform_patch(PARAMETERS, Pixel patch, global floatv *transformed) {
    const global float *pixels[SIDE * SIDE];
    ROLLED for (int i = 0; i < SIDE; i++)
        UNROLL for (int j = 0; j < SIDE; j++) {
            long y = patch.y * TILE - PAD_Y + i, x = patch.x * TILE - PAD_X + j;
            bool inside = INSIDE(y, IN_Y) & INSIDE(x, IN_X);
            pixels[i * SIDE + j] = inside ? input + INPUT_PIXEL(PIXEL_INDEX(patch.image, 0, y, x, IN)) : zeros;
        }
    ROLLED for (long c = 0; c < CHANNEL_VECTORS; c++) {
        floatv d[SIDE * SIDE];
        ROLLED for (int i = 0; i < SIDE; i++) {
            UNROLL for (int j = 0; j < SIDE; j++)
                d[i * SIDE + j] = load_lanes(pixels[i * SIDE + j] + c * WIDTH, 1, LANES(c * WIDTH, CHANNELS));
            transform_input(d + i * SIDE, 1);
        }
        ROLLED for (int j = 0; j < SIDE; j++) {
            floatv line[SIDE];
            UNROLL for (int i = 0; i < SIDE; i++) line[i] = d[i * SIDE + j];
            transform_input(line, 1);
            UNROLL for (int i = 0; i < SIDE; i++) transformed[(i * SIDE + j) * PATCH_PITCH + c] = line[i];
        }
    }
}

INLINE void finish_patch(PARAMETERS, Pixel patch, const floatv *products, long feature) {
    floatv m[TILE * SIDE];
    ROLLED for (int j = 0; j < SIDE; j++) {
        floatv line[SIDE];
        UNROLL for (int i = 0; i < SIDE; i++) line[i] = products[(i * SIDE + j) * PRODUCT_PITCH];
        transform_output(line, 1);
        UNROLL for (int i = 0; i < TILE; i++) m[i * SIDE + j] = line[i];
    }
    long top = patch.y * TILE, left = patch.x * TILE;
    ROLLED for (int i = 0; i < TILE && top + i < OUT_Y; i++) {
        transform_output(m + i * SIDE, 1);
        for (int j = 0; j < TILE; j++)
            if (left + j < OUT_X)
                finish_lanes(ARGUMENTS, m[i * SIDE + j], PIXEL_INDEX(patch.image, 0, top + i, left + j, OUT), feature,
                       LANES(feature, FEATURES));
    }
}

kernel TASK void winograd(PARAMETERS) {
    long worker = get_global_id(0), workers = get_global_size(0);
    global floatv *transformed = (global floatv *)scratch + worker * SIDE * SIDE * PATCH_PITCH;
    floatv products[SIDE * SIDE * PRODUCT_PITCH];
    long patches = IMAGES * PATCHES_Y * PATCHES_X, pairs = CEIL_DIVIDE(patches, EDGE_ROWS);
    long transformed_block = -1;

    ROLLED for (long task = SHARE_START(BLOCKS * PANELS, worker, workers);
                task < SHARE_START(BLOCKS * PANELS, worker + 1, workers); task++) {
        long block = task / PANELS, first_feature = task % PANELS * PANEL_WIDTH;
        long first = SHARE_START(pairs, block, BLOCKS) * EDGE_ROWS;
        int count = LESSER(patches, SHARE_START(pairs, block + 1, BLOCKS) * EDGE_ROWS) - first;
        if (block != transformed_block) {
            ROLLED for (int p = 0; p < count; p++)
                transform_patch(ARGUMENTS, pixel_at(first + p, 1, PATCHES_Y, PATCHES_X), 
                                transformed + p * CHANNEL_VECTORS);
            transformed_block = block;
        }

        const global floatv *panel = (const global floatv *)weights + task % PANELS * SIDE * SIDE * CHANNELS * VECTORS;
        ROLLED for (int element = 0; element < SIDE * SIDE; element++, panel += CHANNELS * VECTORS) {
            Lookahead ahead = look_ahead(panel + CHANNELS * VECTORS, CEIL_DIVIDE(count, ROWS));
            ROLLED for (int p = 0; p < count;)
                p += multiply_some_rows(
                    VECTORS, count - p,
                    (const global float *)(transformed + element * PATCH_PITCH + p * CHANNEL_VECTORS),
                    CHANNEL_VECTORS * WIDTH, 1, panel, CHANNELS, &ahead, false,
                    products + element * PRODUCT_PITCH + p * VECTORS);
        }

        ROLLED for (int p = 0; p < count; p++)
            ROLLED for (int v = 0; v < VECTORS && first_feature + v * WIDTH < FEATURES; v++)
                finish_patch(ARGUMENTS, pixel_at(first + p, 1, PATCHES_Y, PATCHES_X), products + p * VECTORS + v,
                             first_feature + v * WIDTH);
    }
}
