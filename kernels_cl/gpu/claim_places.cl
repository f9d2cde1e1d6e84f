// The first half of a scatter. Each update claims its place in `winners`, which starts as zeros,
// with its number counted from 1. Of several for one place the last stays, in any order of running.
#include "gpu/places.cl"

kernel void claim_places(PARAMETERS) {
    const int update = get_global_id(0);
    if (update >= COUNT) return;
    const INDEX place = place_of_update(ARGUMENTS, update);
    if (place >= 0) atomic_max(winners + place, update + 1);
}
