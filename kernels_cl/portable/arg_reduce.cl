// The index of the element that BEATS the others. NaN beats every number.
kernel void arg_reduce(PARAMETERS) {
    const INDEX place = get_global_id(0);
    if (place >= RESULTS)
        return;
    INDEX winner = LAST_WINS ? EXTENT - 1 : 0;
    X_TYPE best = LOAD_X(X_AT(place, winner));
    for (INDEX count = 1; count < EXTENT; count++) {
        const INDEX index = LAST_WINS ? EXTENT - 1 - count : count;
        const X_TYPE next = LOAD_X(X_AT(place, index));
        if (next BEATS best || (next != next && best == best)) {
            best = next;
            winner = index;
        }
    }
    STORE_RESULT(winner, place);
}
