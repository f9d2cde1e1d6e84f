// The index of each row's MAXIMUM or MINIMUM. NaN beats every number. One team a row.
#include "gpu/team.cl"

INLINE bool is_same(const float left, const float right) {
    return left == right || (isnan(left) && isnan(right));
}

TEAM_KERNEL void arg_reduce(PARAMETERS) {
    local float shared[GROUP];
    const INDEX row = TEAM_ID, end = row < ROWS ? LENGTH : 0;

    // Elements are counted from the end whose index wins a tie.
    float best = identity_of(HOW);
    INDEX place = MEMBER;
    _Pragma("unroll 4") for (INDEX count = MEMBER; count < end; count += TEAM) {
        const INDEX at = LAST_WINS ? LENGTH - 1 - count : count;
        const float next = fold(HOW, best, LOAD_DATA(DATA_AT(row, at)));
        place = is_same(next, best) ? place : count;
        best = next;
    }
    const bool has_winner = is_same(team_fold(HOW, best, shared), best);
    // The rows are short enough for a float to hold each index exactly.
    place = team_fold(MINIMUM, has_winner ? place : INFINITY, shared);

    if (row < ROWS && MEMBER == 0) STORE_RESULT(LAST_WINS ? LENGTH - 1 - place : place, row);
}
