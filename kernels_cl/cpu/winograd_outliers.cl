// Winograd's transforms mix all pixels of a patch, and count on those outside a window to cancel.
// A NaN or an infinity does not, and a huge number, such as one that stands for "no data", leaves
// its rounding error behind. A patch that holds such an outlier is convolved again, directly.

#include "cpu/winograd_patch.cl"

#define LARGE_PRODUCT 4096.0f
// The products of an ordinary patch add up to under 100 outputs. bf16 hides more than its
// precision.
#define MOST_CANCELLATION (BF16 ? 128.0f : 4096.0f)
#define RESTORING_ERROR 2e-6f  // of a tap, over the largest of its filter

#define RUN_Y LESSER(SIDE_Y, 3)
#define RUN_X LESSER(SIDE_X, 3)

// Along an axis, every pixel is part of the first, the second or the last element.
#define WITNESS(index, side) ((index) == 2 ? (side) - 1 : (index))

// The quick test that all patches get. It is also true for NaN.
INLINE bool has_large_products(const floatv *products) {
    floatv squares = 0.0f;
    UNROLL for (int i = 0; i < RUN_Y; i++)
        UNROLL for (int j = 0; j < RUN_X; j++) {
            floatv x = products[(WITNESS(i, SIDE_Y) * SIDE_X + WITNESS(j, SIDE_X)) * PRODUCT_PITCH];
            squares = fma(x, x, squares);
        }
    return !all(squares < LARGE_PRODUCT * LARGE_PRODUCT);
}

// Whether every output is finite, and not what is left of far larger products.
INLINE bool is_sound(PARAMETERS, Pixel patch, const floatv *products, floatv outputs[][SIDE]) {
    floatv magnitude = 0.0f;
    ROLLED for (int i = 0; i < ELEMENTS; i++) magnitude += fabs(products[i * PRODUCT_PITCH]);
    ACROSS_LANES(add, magnitude);
    ROLLED for (int i = 0; i < TILE_Y && PLACE(patch.y, i, Y) < OUT_Y; i++)
        ROLLED for (int j = 0; j < TILE_X && PLACE(patch.x, j, X) < OUT_X; j++) {
            floatv size = fabs(outputs[i][j]);
            ACROSS_LANES(add, size);
            if (!(size.s0 > magnitude.s0 / MOST_CANCELLATION && size.s0 < INFINITY)) return false;
        }
    return true;
}

// One chunk of one channel's filters, from its transformed weights: no second copy takes memory.
// A tap that was zero comes out as exactly zero, which matters when it meets an outlier.
INLINE void restore_filters(const global floatv *transformed, floatv taps[SIDE][SIDE]) {
    UNROLL for (int i = 0; i < SIDE_Y; i++) {
        UNROLL for (int j = 0; j < SIDE_X; j++)
            taps[i][j] = transformed[(i * SIDE_X + j) * DEPTH * VECTORS];
        if (TILE_X > 1) restore_taps(taps[i]);
    }
    floatv largest = 0.0f;
    UNROLL for (int j = 0; j < RUN_X; j++) {
        floatv line[SIDE];
        UNROLL for (int i = 0; i < SIDE_Y; i++) line[i] = taps[i][j];
        if (TILE_Y > 1) restore_taps(line);
        UNROLL for (int i = 0; i < RUN_Y; i++) {
            taps[i][j] = line[i];
            largest = GREATER(fabs(line[i]), largest);
        }
    }
    UNROLL for (int i = 0; i < RUN_Y; i++)
        UNROLL for (int j = 0; j < RUN_X; j++)
            taps[i][j] = fabs(taps[i][j]) < RESTORING_ERROR * largest ? (floatv)(0.0f) : taps[i][j];
}

#define EACH_OUTPUT(i, j) \
    UNROLL for (int i = 0; i < TILE_Y; i++) UNROLL for (int j = 0; j < TILE_X; j++)

INLINE float load_channel(const global INPUT_STORED *input, long c) { return LOAD_INPUT(c); }

INLINE void convolve_directly(PARAMETERS, Pixel patch, long feature, floatv outputs[][SIDE]) {
    const global floatv *panel = (const global floatv *)weights + feature % PANEL_WIDTH / WIDTH +
                                 feature / PANEL_WIDTH * ELEMENTS * DEPTH * VECTORS;
    floatv sums[TILE_Y][TILE_X];
    int terms = 0;
    EACH_OUTPUT(i, j) outputs[i][j] = sums[i][j] = 0.0f;
    ROLLED for (int chunk = 0; chunk < CHUNKS; chunk++) {
        const global INPUT_STORED *pixels[ELEMENTS];
        locate_pixels(ARGUMENTS, patch, chunk, pixels);
        const int taps_y = LESSER(RUN_Y, TAPS_Y - chunk / CHUNKS_X * 3);
        const int taps_x = LESSER(RUN_X, TAPS_X - chunk % CHUNKS_X * 3);
        ROLLED for (long c = 0; c < CHANNELS; c++) {
            floatv taps[SIDE][SIDE];
#if BF16
            // Rounded weights cannot be restored, so the filters come too: [tap][channel][feature].
            for (int y = 0; y < taps_y; y++)
                for (int x = 0; x < taps_x; x++) {
                    long tap = (chunk / CHUNKS_X * 3 + y) * TAPS_X + chunk % CHUNKS_X * 3 + x;
                    taps[y][x] =
                        LOADV_FILTERS((tap * CHANNELS + c) * PANELS * PANEL_WIDTH + feature);
                }
#else
            restore_filters(panel + (chunk * CHANNEL_VECTORS * WIDTH + c) * VECTORS, taps);
#endif
            ROLLED for (int y = 0; y < taps_y; y++)
                ROLLED for (int x = 0; x < taps_x; x++)
                    EACH_OUTPUT(i, j)
                        sums[i][j] +=
                            load_channel(pixels[(i + y) * SIDE_X + j + x], c) * taps[y][x];
            // Behind the layer that made a NaN, all channels have it, so the first may settle it.
            if (c == 0) {
                intv is_nan = -1;
                EACH_OUTPUT(i, j) is_nan &= sums[i][j] != sums[i][j];
                if (all(is_nan)) break;
            }
            if (ends_run(&terms, RUN_Y * RUN_X))
                EACH_OUTPUT(i, j) CARRY(floatv, outputs[i][j], sums[i][j]);
        }
    }
    EACH_OUTPUT(i, j) outputs[i][j] += sums[i][j];
}

// Not inlined, so that it takes no register from the ordinary path.
static __attribute__((noinline)) void contain_outliers(PARAMETERS, Pixel patch,
                                                       const floatv *products, long feature,
                                                       floatv outputs[][SIDE]) {
    if (!is_sound(ARGUMENTS, patch, products, outputs))
        convolve_directly(ARGUMENTS, patch, feature, outputs);
}
