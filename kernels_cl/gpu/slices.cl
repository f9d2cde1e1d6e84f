// With too few tiles to fill the device, SLICES sub-groups share one, each for a part of the depth.
#define TILE_ID (THREAD_ID / SLICES)
#define SLICE ((int)(THREAD_ID % SLICES))
