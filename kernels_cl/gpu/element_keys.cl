// Keys that put the best element of a row first. NaN is greater than every number, unless it wins
// either way. Of equal elements the first is the better, unless the LAST_WINS.
#include "gpu/keys.cl"

#if WIDE_KEYS
#define RANK ulong
#else
#define RANK uint
#endif
#define TOP_BIT ((RANK)1 << (8 * sizeof(RANK) - 1))

INLINE Key key_at(PARAMETERS, const INDEX row, const INDEX at) {
    const DATA_TYPE element = LOAD_DATA(DATA_AT(row, at));
#if IS_FLOAT
    const RANK bits = element == 0 ? 0 : JOIN(as_, RANK)(element);
    const RANK of_nan = NAN_WINS && !LARGEST ? 0 : ~(RANK)0;
    const RANK rank = isnan(element) ? of_nan : bits & TOP_BIT ? ~bits : bits | TOP_BIT;
#else
    const RANK rank = (RANK)element ^ (IS_SIGNED ? TOP_BIT : 0);
#endif
    return KEY(LARGEST ? ~rank : rank, LAST_WINS ? ~(uint)at : (uint)at);
}
