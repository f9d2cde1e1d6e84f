// Convolution by Winograd's minimal filtering, F(TILE, 3) along Y, X or both, for a TILE of 2 or 4.
//
// A patch of SIDE_Y x SIDE_X input pixels is transformed, multiplied element by element with the
// transformed weights, summed over channels, and transformed back into TILE_Y x TILE_X outputs: for
// 3x3 filters, 2.25 or 4 times fewer multiplications. The sums are one matrix product an element.
//
// A longer filter is cut into CHUNKS of three taps, which are summed like further channels. With a
// dilation, the pixels of a patch lie that far apart, and neighbouring patches interleave.
//
// A task takes a block of patches through all three stages, so that what lies between them stays
// in the core's cache. There is one work-item a core, each with its own part of `scratch`.
// Weights are packed as [panel][element][chunk][channel].

#include "cpu/finish.cl"
#include "cpu/winograd_outliers.cl"
#include "cpu/winograd_patch.cl"

// Vectors from one element's matrix to the next. The extra one keeps them in different cache sets.
#define PATCH_PITCH (MOST_PATCHES * DEPTH_VECTORS + 1)

// Unrolled, a square patch is too much code. A single line then stays in registers.
#if TILE_Y == 1
#define COLUMN_LOOP UNROLL
#else
#define COLUMN_LOOP ROLLED
#endif

// Transform all channels of one chunk of a patch into its row of each element's matrix.
INLINE void transform_patch(PARAMETERS, Pixel patch, int chunk, global transformedv *rows) {
    const global INPUT_STORED *pixels[ELEMENTS];
    locate_pixels(ARGUMENTS, patch, chunk, pixels);
    ROLLED for (long c = 0; c < CHANNEL_VECTORS; c++) {
        int lanes = LANES(c * WIDTH, CHANNELS);
        floatv d[SIDE_Y][SIDE];
        ROLLED for (int i = 0; i < SIDE_Y; i++) {
            UNROLL for (int j = 0; j < SIDE_X; j++)
                d[i][j] = load_channels(pixels[i * SIDE_X + j] + c * WIDTH, lanes);
            if (TILE_X > 1) transform_input(d[i]);
        }
        COLUMN_LOOP for (int j = 0; j < SIDE_X; j++) {
            floatv line[SIDE];
            UNROLL for (int i = 0; i < SIDE_Y; i++) line[i] = d[i][j];
            if (TILE_Y > 1) transform_input(line);
            UNROLL for (int i = 0; i < SIDE_Y; i++)
                rows[(i * SIDE_X + j) * PATCH_PITCH + c] = TRANSFORMED(line[i]);
        }
    }
}

// Transform one vector of a patch's products back, and hand its pixels to the epilogue.
INLINE void finish_patch(PARAMETERS, Pixel patch, const floatv *products, long feature) {
    floatv m[TILE_Y][SIDE];
    COLUMN_LOOP for (int j = 0; j < SIDE_X; j++) {
        floatv line[SIDE];
        UNROLL for (int i = 0; i < SIDE_Y; i++)
            line[i] = products[(i * SIDE_X + j) * PRODUCT_PITCH];
        if (TILE_Y > 1) transform_output(line);
        UNROLL for (int i = 0; i < TILE_Y; i++) m[i][j] = line[i];
    }
    if (TILE_X > 1) ROLLED for (int i = 0; i < TILE_Y; i++) transform_output(m[i]);
    if (has_large_products(products)) contain_outliers(ARGUMENTS, patch, products, feature, m);
    ROLLED for (int i = 0; i < TILE_Y && PLACE(patch.y, i, Y) < OUT_Y; i++) {
        long line = PIXEL_INDEX(patch.image, 0, PLACE(patch.y, i, Y), 0, OUT);
        ROLLED for (int j = 0; j < TILE_X && PLACE(patch.x, j, X) < OUT_X; j++)
            finish_lanes(ARGUMENTS, m[i][j], line + PLACE(patch.x, j, X), feature,
                         LANES(feature, FEATURES));
    }
}

// For each element, multiply `count` transformed patches by one panel of weights.
INLINE void multiply_patches(PARAMETERS, const global transformedv *transformed, int count,
                             long panel_index, floatv *products) {
    const long length = DEPTH_WORDS * VECTORS;
    const global floatv *panel = (const global floatv *)weights + panel_index * ELEMENTS * length;
    ROLLED for (int element = 0; element < ELEMENTS; element++, panel += length) {
        const global transformedv *start = transformed + element * PATCH_PITCH;
        const long pitch = DEPTH_VECTORS * sizeof(transformedv) / sizeof(word);
        Matrix patches = {(const global word *)start, pitch, 1};
        floatv *sums = products + element * PRODUCT_PITCH;
        Lookahead ahead = look_ahead(panel + length, count);
        ROLLED for (int p = 0, rows; p < count; p += rows) {
            floatv totals[ROWS * VECTORS];
            rows = multiply_some_rows(VECTORS, count - p, from_element(patches, p, 0), panel,
                                      DEPTH_WORDS, &ahead, false, sums + p * VECTORS,
                                      LONG_SUM ? totals : 0);
            if (LONG_SUM) add_totals(rows, sums + p * VECTORS, totals);
        }
    }
}

kernel TASK void winograd(PARAMETERS) {
    global transformedv *transformed =
        (global transformedv *)scratch + get_global_id(0) * ELEMENTS * PATCH_PITCH;
    floatv products[ELEMENTS * PRODUCT_PITCH];
    long patches = IMAGES * PATCHES(Y) * PATCHES(X);
    long transformed_block = -1;

    EACH_OF_SHARE(task, BLOCKS * PANELS) {
        long block = task / PANELS, panel_index = task % PANELS;
        long first = block_start(patches, block, BLOCKS);
        int count = block_start(patches, block + 1, BLOCKS) - first;
        ROLLED for (int p = 0; p < count && block != transformed_block; p++) {
            Pixel patch = pixel_at(first + p, 1, PATCHES(Y), PATCHES(X));
            ROLLED for (int chunk = 0; chunk < CHUNKS; chunk++)
                transform_patch(ARGUMENTS, patch, chunk,
                                transformed + (p * CHUNKS + chunk) * CHANNEL_VECTORS);
        }
        transformed_block = block;
        multiply_patches(ARGUMENTS, transformed, count, panel_index, products);
        ROLLED for (int p = 0; p < count; p++) {
            Pixel patch = pixel_at(first + p, 1, PATCHES(Y), PATCHES(X));
            ROLLED for (int v = 0; v < VECTORS; v++) {
                long feature = panel_index * PANEL_WIDTH + v * WIDTH;
                if (feature < FEATURES)
                    finish_patch(ARGUMENTS, patch, products + p * VECTORS + v, feature);
            }
        }
    }
}
