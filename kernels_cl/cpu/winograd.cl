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

// Transform all channels of one patch into its row of each element's matrix.
INLINE void transform_patch(PARAMETERS, Pixel patch, global floatv *rows) {
    const global float *pixels[SIDE * SIDE];
    ROLLED for (int i = 0; i < SIDE * SIDE; i++) {
        long y = patch.y * TILE - PAD_Y + i / SIDE, x = patch.x * TILE - PAD_X + i % SIDE;
        const global float *pixel = input + INPUT_PIXEL(PIXEL_INDEX(patch.image, 0, y, x, IN));
        pixels[i] = INSIDE(y, IN_Y) & INSIDE(x, IN_X) ? pixel : zeros;
    }
    ROLLED for (long c = 0; c < CHANNEL_VECTORS; c++) {
        int lanes = LANES(c * WIDTH, CHANNELS);
        floatv d[SIDE][SIDE];
        ROLLED for (int i = 0; i < SIDE; i++) {
            UNROLL for (int j = 0; j < SIDE; j++)
                d[i][j] = load_lanes(pixels[i * SIDE + j] + c * WIDTH, 1, lanes);
            transform_input(d[i]);
        }
        ROLLED for (int j = 0; j < SIDE; j++) {
            floatv line[SIDE];
            UNROLL for (int i = 0; i < SIDE; i++) line[i] = d[i][j];
            transform_input(line);
            UNROLL for (int i = 0; i < SIDE; i++) rows[(i * SIDE + j) * PATCH_PITCH + c] = line[i];
        }
    }
}

// Transform one vector of a patch's products back, and hand its pixels to the epilogue.
INLINE void finish_patch(PARAMETERS, Pixel patch, const floatv *products, long feature) {
    floatv m[TILE][SIDE];
    ROLLED for (int j = 0; j < SIDE; j++) {
        floatv line[SIDE];
        UNROLL for (int i = 0; i < SIDE; i++) line[i] = products[(i * SIDE + j) * PRODUCT_PITCH];
        transform_output(line);
        UNROLL for (int i = 0; i < TILE; i++) m[i][j] = line[i];
    }
    long top = patch.y * TILE, left = patch.x * TILE;
    ROLLED for (int i = 0; i < TILE && top + i < OUT_Y; i++) {
        long first = PIXEL_INDEX(patch.image, 0, top + i, left, OUT);
        transform_output(m[i]);
        ROLLED for (int j = 0; j < TILE && left + j < OUT_X; j++)
            finish_lanes(ARGUMENTS, m[i][j], first + j, feature, LANES(feature, FEATURES));
    }
}

// For each element, multiply `count` transformed patches by one panel of weights.
INLINE void multiply_patches(PARAMETERS, const global floatv *transformed, int count,
                             long panel_index, floatv *products) {
    const long length = CHANNELS * VECTORS;
    const global floatv *panel =
        (const global floatv *)weights + panel_index * SIDE * SIDE * length;
    ROLLED for (int element = 0; element < SIDE * SIDE; element++, panel += length) {
        const global floatv *start = transformed + element * PATCH_PITCH;
        Matrix patches = {(const global float *)start, CHANNEL_VECTORS * WIDTH, 1};
        floatv *sums = products + element * PRODUCT_PITCH;
        Lookahead ahead = look_ahead(panel + length, count);
        ROLLED for (int p = 0; p < count;)
            p += multiply_some_rows(VECTORS, count - p, from_element(patches, p, 0), panel,
                                    CHANNELS, &ahead, false, sums + p * VECTORS);
    }
}

kernel TASK void winograd(PARAMETERS) {
    global floatv *transformed =
        (global floatv *)scratch + get_global_id(0) * SIDE * SIDE * PATCH_PITCH;
    floatv products[SIDE * SIDE * PRODUCT_PITCH];
    // Patches are dealt in pairs, which is what an edge tile takes.
    long patches = IMAGES * PATCHES_Y * PATCHES_X, pairs = CEIL_DIVIDE(patches, 2);
    long transformed_block = -1;

    EACH_OF_SHARE(task, BLOCKS * PANELS) {
        long block = task / PANELS, panel_index = task % PANELS;
        long first = 2 * SHARE_START(pairs, block, BLOCKS);
        int count = LESSER(patches, 2 * SHARE_START(pairs, block + 1, BLOCKS)) - first;
        ROLLED for (int p = 0; p < count && block != transformed_block; p++) {
            Pixel patch = pixel_at(first + p, 1, PATCHES_Y, PATCHES_X);
            transform_patch(ARGUMENTS, patch, transformed + p * CHANNEL_VECTORS);
        }
        transformed_block = block;
        multiply_patches(ARGUMENTS, transformed, count, panel_index, products);
        ROLLED for (int p = 0; p < count; p++) {
            Pixel patch = pixel_at(first + p, 1, PATCHES_Y, PATCHES_X);
            ROLLED for (int v = 0; v < VECTORS; v++) {
                long feature = panel_index * PANEL_WIDTH + v * WIDTH;
                if (feature < FEATURES)
                    finish_patch(ARGUMENTS, patch, products + p * VECTORS + v, feature);
            }
        }
    }
}
