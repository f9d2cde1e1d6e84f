// A member's share of its team's row, for kernels that pass over the row several times. The
// first KEPT elements of the share stay in registers for the folds. The pass that stores reads
// the row again, from the cache: unrolling it would repeat the whole epilogue KEPT times.
#include "gpu/team.cl"

typedef struct {
    INDEX row;
    INDEX length;  // 0 for a team past the last row, which must still meet the barriers
    float kept[KEPT];
} Share;

INLINE void load_share(PARAMETERS, Share *share) {
    share->row = min(TEAM_ID, ROWS - 1);
    share->length = TEAM_ID < ROWS ? LENGTH : 0;
    UNROLLED for (int slot = 0; slot < KEPT; slot++) {
        const INDEX at = min((INDEX)(MEMBER + slot * TEAM), LENGTH - 1);
        share->kept[slot] = LOAD_DATA(DATA_AT(share->row, at));
    }
}

// Runs `statement` with each `element` from `slot` on, read from memory, and its position `at`.
#define FOR_READ(share, slot, statement)                                            \
    ROLLED for (INDEX at = MEMBER + (slot) * TEAM; at < share.length; at += TEAM) { \
        const float element = LOAD_DATA(DATA_AT(share.row, at));                    \
        statement;                                                                  \
    }

// Folds `term`, an expression of each `element` of the row, into `folded` for the whole team.
#define FOLD_ROW(share, folded, how, term)                                      \
    folded = identity_of(how);                                                  \
    UNROLLED for (int slot = 0; slot < KEPT; slot++) {                          \
        const float element = share.kept[slot], next = fold(how, folded, term); \
        folded = MEMBER + slot * TEAM < share.length ? next : folded;           \
    }                                                                           \
    if (LENGTH > KEPT * TEAM) {                                                 \
        Folding own = start_folding(how, folded);                               \
        FOR_READ(share, KEPT, fold_in(how, &own, term))                         \
        folded = folded_so_far(how, own);                                       \
    }                                                                           \
    folded = team_fold(how, folded, shared)
