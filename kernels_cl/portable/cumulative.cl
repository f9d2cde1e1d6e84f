// Running totals along each line of EXTENT elements.
#include "common/sums.cl"

kernel void cumulative(PARAMETERS) {
    const INDEX line = get_global_id(0);
    if (line >= LINES)
        return;
    X_TYPE total = IDENTITY, part = IDENTITY;
    for (INDEX count = 0; count < EXTENT; count++) {
        const INDEX index = REVERSE ? EXTENT - 1 - count : count;
        const X_TYPE before = total OPERATOR part;
#if ADDS_FLOATS
        ADD_TO_ROW_SUM(X_TYPE, total, part, count, LOAD_X(X_AT(line, index)));
#else
        part = part OPERATOR LOAD_X(X_AT(line, index));
#endif
        STORE_RESULT(EXCLUSIVE ? before : (X_TYPE)(total OPERATOR part), line, index);
    }
}
