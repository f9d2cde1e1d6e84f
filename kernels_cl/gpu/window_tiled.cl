// Depthwise convolution and pooling. A work-group copies into local memory the patches under
// TILE_Y x TILE_X outputs of each of PLANES feature maps; an item then computes ITEM_Y outputs.
#include "gpu/unroll.cl"
#include "gpu/taps.cl"

#define PLANE_ITEMS (TILE_Y / ITEM_Y * TILE_X)
#define GROUP (PLANES * PLANE_ITEMS)
#define PATCH_Y ((TILE_Y - 1) * STRIDE_Y + (KERNEL_Y - 1) * DILATION_Y + 1)
#define PATCH_X ((TILE_X - 1) * STRIDE_X + (KERNEL_X - 1) * DILATION_X + 1)

__attribute__((reqd_work_group_size(GROUP, 1, 1))) kernel void window_tiled(PARAMETERS) {
    local float patches[PLANES][PATCH_Y * PATCH_X];
    const INDEX across = CEIL_DIV(OUT_X, TILE_X), down = CEIL_DIV(OUT_Y, TILE_Y);
    const INDEX id = get_group_id(0);
    const INDEX left = id % across * TILE_X, top = id / across % down * TILE_Y;
    const int item = get_local_id(0) % PLANE_ITEMS, slot = get_local_id(0) / PLANE_ITEMS;
    const INDEX plane = id / across / down * PLANES + slot;
    const INDEX image = min(plane / FEATURES, IMAGES - 1), feature = plane % FEATURES;
    const int tile_y = item / TILE_X * ITEM_Y, tile_x = item % TILE_X;
    local float *patch = patches[slot];
    local const float *corner = patch + tile_y * STRIDE_Y * PATCH_X + tile_x * STRIDE_X;

    float folded[ITEM_Y], totals[ITEM_Y] = {0.0f};
    int terms = 0;
    UNROLLED for (int row = 0; row < ITEM_Y; row++) folded[row] = PADDING;

    for (INDEX member = 0; member < GROUP_CHANNELS; member++) {
        const INDEX channel = FIRST_CHANNEL(feature) + member;
        if (member > 0) barrier(CLK_LOCAL_MEM_FENCE);
        for (int at = item; at < PATCH_Y * PATCH_X; at += PLANE_ITEMS) {
            const INDEX y = INPUT_Y(top, 0) + at / PATCH_X, x = INPUT_X(left, 0) + at % PATCH_X;
            patch[at] =
                INSIDE_Y(y) && INSIDE_X(x) ? LOAD_DATA(DATA_AT(image, channel, 0, y, x)) : PADDING;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int tap_y = 0; tap_y < KERNEL_Y; tap_y++)
            for (int tap_x = 0; tap_x < KERNEL_X; tap_x++) {
#ifdef LOAD_FILTERS
                const float weight = LOAD_FILTERS(
                    FILTERS_AT(feature, (member * KERNEL_Y + tap_y) * KERNEL_X + tap_x));
#else
                const float weight = 1.0f;
#endif
                UNROLLED for (int row = 0; row < ITEM_Y; row++) {
                    const int y = row * STRIDE_Y + tap_y * DILATION_Y, x = tap_x * DILATION_X;
                    folded[row] = with_tap(folded[row], corner[y * PATCH_X + x], weight);
                }
                if (LONG_SUM && ends_run(&terms, 1))
                    UNROLLED for (int row = 0; row < ITEM_Y; row++)
                        CARRY(float, totals[row], folded[row]);
            }
    }

    UNROLLED for (int row = 0; row < ITEM_Y; row++) {
        const INDEX y = top + tile_y + row, x = left + tile_x;
        if (LONG_SUM) folded[row] += totals[row];
        if (plane < IMAGES * FEATURES && y < OUT_Y && x < OUT_X)
            store_window(ARGUMENTS, folded[row], image, feature, y, x);
    }
}
