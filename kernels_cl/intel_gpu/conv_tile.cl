// Which outputs of a convolution a sub-group computes: TILE_ROWS pixels along x, for one panel of
// TILE_COLUMNS features of one group. Neighbouring sub-groups share their filters in the cache.
#include "intel_gpu/tile.cl"
#include "gpu/window.cl"
#include "gpu/bias.cl"

#define PANELS CEIL_DIV(GROUP_FEATURES, TILE_COLUMNS)

typedef struct {
    INDEX image, group, panel, z, y, x;
} Tile;

INLINE Tile this_tile(PARAMETERS) {
    const INDEX across = CEIL_DIV(OUT_X, TILE_ROWS);
    const uint id = TILE_ID, line = id / across, panel = line / OUT_Y / OUT_Z;
    Tile tile;
    tile.x = id % across * TILE_ROWS;
    tile.y = line % OUT_Y;
    tile.z = line / OUT_Y % OUT_Z;
    tile.panel = panel % PANELS;
    tile.group = panel / PANELS % GROUPS;
    tile.image = panel / PANELS / GROUPS;
    return tile;
}

// The sum over a tile's depth goes in steps: one row of the window each, for some channels.
#define WINDOW_ROWS (KERNEL_Z * KERNEL_Y)

typedef struct {
    INDEX channels;  // which channel, or which block of them
    INDEX z, y;      // in the input
    INDEX taps;      // the row's first, counted over all the weights
} Step;

// Step `number` of `count`. It may lie in the padding.
INLINE Step step_of(PARAMETERS, const Tile tile, const uint number, const INDEX count) {
    Step step;
    step.channels = number / WINDOW_ROWS;
    step.z = INPUT_Z(tile.z, (INDEX)(number / KERNEL_Y % KERNEL_Z));
    step.y = INPUT_Y(tile.y, (INDEX)(number % KERNEL_Y));
    step.taps = ((tile.group * PANELS + tile.panel) * count + number) * KERNEL_X;
    return step;
}

INLINE void store_tile(PARAMETERS, const Tile tile, float sums[TILE_ROWS][BLOCKS],
                       local float *shared) {
    add_slices(ARGUMENTS, sums, shared);
    if (SLICE != 0 || tile.image >= IMAGES) return;
    ROLLED for (INDEX x = tile.x; x < min(tile.x + TILE_ROWS, OUT_X); x++) {
        UNROLLED for (int block = 0; block < BLOCKS; block++) {
            const INDEX member = tile.panel * TILE_COLUMNS + block * LANES + LANE;
            const INDEX feature = tile.group * GROUP_FEATURES + member;
            if (GROUP_FEATURES % TILE_COLUMNS == 0 || member < GROUP_FEATURES)
                STORE_RESULT(WITH_BIAS(sums[0][block], feature), tile.image, feature, tile.z,
                             tile.y, x);
        }
        move_rows_up(sums);
    }
}
