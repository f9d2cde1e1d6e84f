// The KEPT best of each line's EXTENT elements. Their indices form a heap in `order`, with the
// worst on top, which is then sorted in place.
#define ELEMENT(index) LOAD_X(X_AT(line, index))
#define HEAP(place) order[ORDER_AT(line, place)]

// NaN is greater than every number. These tests have no branches, which would be hard to predict.
INLINE bool beats(X_TYPE a, X_TYPE b) {
    return LARGEST ? !(a <= b) & (b == b) : !(a >= b) & (a == a);
}

// Among equals the lower index is the better.
INLINE bool is_better(PARAMETERS, INDEX line, INDEX first, INDEX second) {
    const X_TYPE a = ELEMENT(first), b = ELEMENT(second);
    return beats(a, b) | (!beats(b, a) & (first < second));
}

// Put `index` at `place` of a heap of `size`, and let it sink below all that are worse.
INLINE void sink(PARAMETERS, INDEX line, INDEX index, INDEX place, INDEX size) {
    for (INDEX child = 2 * place + 1; child < size; place = child, child = 2 * child + 1) {
        child += is_better(ARGUMENTS, line, HEAP(child), HEAP(min(child + 1, size - 1)));
        if (is_better(ARGUMENTS, line, HEAP(child), index))
            break;
        HEAP(place) = HEAP(child);
    }
    HEAP(place) = index;
}

kernel void top_k(PARAMETERS) {
    const INDEX line = get_global_id(0);
    if (line >= LINES)
        return;
    for (INDEX index = KEPT - 1; index >= 0; index--)
        sink(ARGUMENTS, line, index, index, KEPT);
    X_TYPE to_beat = ELEMENT(HEAP(0));
    for (INDEX index = KEPT; index < EXTENT; index++) {
        if (beats(ELEMENT(index), to_beat)) {
            sink(ARGUMENTS, line, index, 0, KEPT);
            to_beat = ELEMENT(HEAP(0));
        }
    }
    for (INDEX last = KEPT - 1; last >= 0; last--) {
        const INDEX worst = HEAP(0);
        sink(ARGUMENTS, line, HEAP(last), 0, last);
        HEAP(last) = worst;
        STORE_RESULT(ELEMENT(worst), line, last);
    }
}
