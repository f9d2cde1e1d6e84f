// Each work-item makes one element of a scatter's result. It finds the sorted updates for its
// place by a binary search, and takes them in order: singly, or a whole chunk at once.
#include "gpu/sorted_updates.cl"

kernel void apply_updates(PARAMETERS) {
    const INDEX item = get_global_id(0), column = item % INNER;
    if (item >= SIZE) return;
    const uint place = item / INNER;

    INDEX at = 0;
    for (INDEX end = COUNT; at < end;) {
        const INDEX middle = at + (end - at) / 2;
        if (PLACE_AT(middle) < place) at = middle + 1;
        else end = middle;
    }
    UPDATES_TYPE total = LOAD_X(item);
    while (at < COUNT && PLACE_AT(at) == place) {
        const bool is_chunk =
            at % CHUNK == 0 && CHUNK <= COUNT - at && PLACE_AT(at + CHUNK - 1) == place;
        const INDEX in_chunks = at / CHUNK * INNER + column;
        total = combine(total, is_chunk ? LOAD_CHUNKS(in_chunks) : UPDATE_AT(at, column));
        at += is_chunk ? CHUNK : 1;
    }
    STORE_Y(item, total);
}
