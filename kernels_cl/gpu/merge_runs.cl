// One level of a merge sort. A row has COUNT keys, in sorted runs of RUN. Each PAIR of keys, which
// is two runs, becomes one run of their least MERGED. The last of a row may be shorter.
//
// Each work-item writes SPAN keys. A binary search tells it how many of the keys before its first
// come from each run (the "merge path"), so no work-item waits for another.
#include "gpu/keys.cl"
#include "gpu/unroll.cl"

kernel void merge_runs(PARAMETERS) {
    const INDEX item = get_global_id(0), spans = CEIL_DIV(MERGED, SPAN);
    const INDEX row = item / spans / PAIRS, pair = item / spans % PAIRS, first = item % spans * SPAN;
    const INDEX both = min(PAIR, COUNT - pair * PAIR), end = min(first + SPAN, min(both, MERGED));
    if (row >= ROWS || first >= end) return;
    const INDEX lefts = min(RUN, both), rights = both - lefts;
    const INDEX left = row * ROW_PITCH + pair * PAIR, right = left + lefts;

    INDEX from_left = max((INDEX)0, first - rights);
    for (INDEX most = min(first, lefts); from_left < most;) {
        const INDEX middle = from_left + (most - from_left) / 2;
        const Key a = READ_KEY(runs, left + middle), b = READ_KEY(runs, right + first - 1 - middle);
        if (IS_BEFORE(a, b)) from_left = middle + 1;
        else most = middle;
    }
    ROLLED for (INDEX at = first; at < end; at++) {
        const INDEX from_right = at - from_left;
        // A run that is used up is read at its last key, which is then not taken.
        const Key a = READ_KEY(runs, left + min(from_left, lefts - 1));
        const Key b = READ_KEY(runs, right + min(from_right, rights - 1));
        const bool takes_left = from_right == rights || (from_left < lefts && IS_BEFORE(a, b));
        WRITE_KEY(merged, row * ROW_PITCH + pair * MERGED + at, takes_left ? a : b);
        from_left += takes_left;
    }
}
