// The ways to combine two values. `how` is always a constant, so one branch remains.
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
