// Running totals along each line of EXTENT elements.
kernel void cumulative(PARAMETERS) {
    const INDEX line = get_global_id(0);
    if (line >= LINES)
        return;
    X_TYPE total = IDENTITY;
    for (INDEX count = 0; count < EXTENT; count++) {
        const INDEX index = REVERSE ? EXTENT - 1 - count : count;
        const X_TYPE before = total;
        total = total OPERATOR LOAD_X(X_AT(line, index));
        STORE_RESULT(EXCLUSIVE ? before : total, line, index);
    }
}
