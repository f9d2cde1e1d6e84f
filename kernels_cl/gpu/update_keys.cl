// Keys that sort a scatter's updates by their places, and keep those of one place in order.
#include "gpu/keys.cl"
#include "gpu/places.cl"

INLINE Key key_at(PARAMETERS, const INDEX row, const INDEX update) {
    return KEY(place_of_update(ARGUMENTS, update), update);
}
