// A member's share of its team's row, for kernels that pass over the row several times. The
// first KEPT elements of the share stay in registers, so most rows are read from memory once.
#include "gpu/team.cl"

typedef struct {
    INDEX row;
    INDEX length;  // 0 for a team past the last row, which must still meet the barriers
    float kept[KEPT];
} Share;

INLINE void load_share(PARAMETERS, Share *share) {
    share->row = TEAM_ID;
    share->length = share->row < ROWS ? LENGTH : 0;
    UNROLLED for (int slot = 0; slot < KEPT; slot++) {
        const INDEX at = MEMBER + slot * TEAM;
        share->kept[slot] = at < share->length ? LOAD_DATA(DATA_AT(share->row, at)) : 0.0f;
    }
}

// Runs `statement` with each `element` of the share, and its position `at` in the row.
#define FOR_SHARE(share, statement)                                     \
    UNROLLED for (int slot = 0; slot < KEPT; slot++) {                  \
        const INDEX at = MEMBER + slot * TEAM;                          \
        const float element = share.kept[slot];                         \
        if (at < share.length) statement;                               \
    }                                                                   \
    if (LENGTH > KEPT * TEAM)                                           \
        for (INDEX at = MEMBER + KEPT * TEAM; at < share.length; at += TEAM) { \
            const float element = LOAD_DATA(DATA_AT(share.row, at));    \
            statement;                                                  \
        }
