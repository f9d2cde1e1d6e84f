// The start of a merge sort. Each work-item makes the keys of TILE neighbours in a row, by a
// `key_at` that comes before this file, and writes the least RUN of them in order.
#include "gpu/unroll.cl"

kernel void sort_tiles(PARAMETERS) {
    const INDEX item = get_global_id(0), tiles = CEIL_DIV(LENGTH, TILE);
    const INDEX row = item / tiles, tile = item % tiles;
    if (row >= ROWS) return;
    const INDEX count = min((INDEX)TILE, LENGTH - tile * TILE);

    Key keys[TILE];
    UNROLLED for (int slot = 0; slot < TILE; slot++)
        keys[slot] = key_at(ARGUMENTS, row, tile * TILE + min((INDEX)slot, count - 1));
    UNROLLED for (int slot = 0; slot < TILE; slot++) {
        int place = 0;
        UNROLLED for (int other = 0; other < TILE; other++)
            place += other < count && IS_BEFORE(keys[other], keys[slot]);
        if (slot < count && place < RUN)
            WRITE_KEY(runs, row * ROW_PITCH + tile * RUN + place, keys[slot]);
    }
}
