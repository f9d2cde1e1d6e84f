// Sums whose rounding error does not grow with their length.
//
// Terms are added to a `part` as usual. After each run of them, the part is carried into a `total`,
// and keeps what that addition rounded away: Kahan's summation, paid once a run, not once a term.
// The sum is `total + part`. Integers come through unchanged.

// An infinite total leaves nothing behind: the difference would be NaN.
#define CARRY(type, total, part)                                                      \
    do {                                                                              \
        const type carried = (total) + (part);                                        \
        part = carried - carried == (type)0 ? (part) - (carried - (total)) : (type)0; \
        total = carried;                                                              \
    } while (0)

// A kernel that walks along a row waits for memory anyway, so it carries often, and always.
#define ROW_RUN 64
#define ADD_TO_ROW_SUM(type, total, part, step, term)                          \
    do {                                                                       \
        part += term;                                                          \
        if (((step) & (ROW_RUN - 1)) == ROW_RUN - 1) CARRY(type, total, part); \
    } while (0)

// In a product the totals cost registers, so it carries only if its launch says LONG_SUM.
#define PRODUCT_RUN 256

// Counts `more` terms of a product. Is a carry due?
INLINE bool ends_run(int *terms, int more) {
    const bool is_due = *terms + more >= PRODUCT_RUN;
    *terms = is_due ? 0 : *terms + more;
    return is_due;
}
