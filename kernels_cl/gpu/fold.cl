// The ways to combine two values. `how` is always a constant, so one branch remains.
#include "common/sums.cl"

#define SUM 0
#define PRODUCT 1
#define MAXIMUM 2
#define MINIMUM 3

INLINE float identity_of(const int how) {
    return how == SUM ? 0.0f : how == PRODUCT ? 1.0f : how == MAXIMUM ? -INFINITY : INFINITY;
}

// Unlike fmax and fmin, this keeps a NaN.
INLINE float fold(const int how, const float left, const float right) {
    if (how == SUM) return left + right;
    if (how == PRODUCT) return left * right;
    const float either = (how == MAXIMUM ? left > right : left < right) ? left : right;
    return isnan(left) ? left : either;
}

// The fold of a work-item's share of a row, which may be long.
typedef struct {
    float total, part;
    int steps;
} Folding;

INLINE Folding start_folding(const int how, const float first) {
    return (Folding){identity_of(how), first, 0};
}

INLINE void fold_in(const int how, Folding *folding, const float value) {
    if (how == SUM) ADD_TO_ROW_SUM(float, folding->total, folding->part, folding->steps++, value);
    else folding->part = fold(how, folding->part, value);
}

INLINE float folded_so_far(const int how, const Folding folding) {
    return fold(how, folding.total, folding.part);
}
