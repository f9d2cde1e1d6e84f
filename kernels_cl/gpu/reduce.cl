// Folds each row to one value. A long row is cut into PARTS, each with a team and a result of
// its own, and a second launch folds those.
#include "common/division.cl"
#include "gpu/team.cl"

TEAM_KERNEL void reduce(PARAMETERS) {
    local float shared[GROUP];
    const INDEX row = TEAM_ID % ROWS, part = TEAM_ID / ROWS;
    const INDEX part_length = CEIL_DIV(LENGTH, PARTS * TEAM) * TEAM;
    const INDEX end = part < PARTS ? min(LENGTH, (part + 1) * part_length) : 0;

    Folding own = start_folding(HOW, identity_of(HOW));
    _Pragma("unroll 4") for (INDEX at = part * part_length + MEMBER; at < end; at += TEAM)
        fold_in(HOW, &own, LOAD_DATA(DATA_AT(row, at)));
    const float folded = team_fold(HOW, folded_so_far(HOW, own), shared);

    if (part < PARTS && MEMBER == 0)
        STORE_RESULT(DIVISOR == 1 ? folded : divide_float(folded, DIVISOR), row, part);
}
