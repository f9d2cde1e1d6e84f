// Combines each CHUNK of sorted updates that all go to one place. A place that gets millions then
// takes them a chunk at a time, in apply_updates.cl.
#include "gpu/sorted_updates.cl"

kernel void combine_chunks(PARAMETERS) {
    const INDEX item = get_global_id(0), chunk = item / INNER, column = item % INNER;
    if (chunk >= COUNT / CHUNK) return;
    const INDEX first = chunk * CHUNK, last = first + CHUNK - 1;
    if (PLACE_AT(first) != PLACE_AT(last)) return;
    UPDATES_TYPE total = UPDATE_AT(first, column);
    for (INDEX at = first + 1; at <= last; at++) total = combine(total, UPDATE_AT(at, column));
    STORE_CHUNKS(item, total);
}
