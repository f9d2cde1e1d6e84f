// Each of RESULTS combines OUTER by INNER elements, or one of PARTS shares of them.
// A vector holds either neighbouring results or, if not LANES_ARE_RESULTS, parts of one.
#include "common/division.cl"
#include "portable/vectors.cl"

#define REDUCE_SUM 0
#define REDUCE_PRODUCT 1
#define REDUCE_MAX 2
#define REDUCE_MIN 3
#define TOTALS VECTOR_OF(TOTAL)
#define KEEPS_ERROR (OPERATION == REDUCE_SUM && IS_FLOAT)

#if KEEPS_ERROR
// What each addition rounds away is summed apart (Knuth's two-sum), so a long sum stays accurate.
#define COMBINE(type, total, error, next)                      \
    {                                                          \
        const type sum = total + next, added = sum - total;    \
        error += (total - (sum - added)) + (next - added);     \
        total = sum;                                           \
    }
#define CORRECTED(total, error) (isfinite(error) ? total + error : total)
#else
#define CORRECTED(total, error) total
#if OPERATION == REDUCE_SUM
#define COMBINE(type, total, error, next) total += next;
#elif OPERATION == REDUCE_PRODUCT
#define COMBINE(type, total, error, next) total *= next;
#elif OPERATION == REDUCE_MAX
#define COMBINE(type, total, error, next) total = next > total || next != next ? next : total;
#else
#define COMBINE(type, total, error, next) total = next < total || next != next ? next : total;
#endif
#endif

#if DIVIDES && IS_F32
#define FINISHED(type, total) JOIN(divide_, type)(total, (type)((TOTAL)COUNT))
#elif DIVIDES
#define FINISHED(type, total) total / (TOTAL)(IS_FLOAT ? COUNT : max(COUNT, (INDEX)1))
#else
#define FINISHED(type, total) total
#endif

VECTORISED kernel void reduce(PARAMETERS) {
    const INDEX results_at_once = LANES_ARE_RESULTS ? WIDTH : 1, step = WIDTH / results_at_once;
    const INDEX part = (INDEX)get_global_id(0) % PARTS;
    const INDEX place = (INDEX)get_global_id(0) / PARTS * results_at_once;
    if (place >= RESULTS)
        return;
    // The longer of the two loops is the one that the parts share.
    const INDEX outer_share = OUTER > INNER ? (OUTER + PARTS - 1) / PARTS : OUTER;
    const INDEX inner_share = OUTER > INNER ? INNER : (INNER + PARTS - 1) / PARTS;
    const INDEX first_outer = OUTER > INNER ? part * outer_share : 0;
    const INDEX first_inner = OUTER > INNER ? 0 : part * inner_share;
    const INDEX end_outer = min(first_outer + outer_share, OUTER);
    const INDEX end_inner = min(first_inner + inner_share, INNER);

    TOTALS totals = (TOTAL)IDENTITY, errors = (TOTAL)0;
    TOTAL total = IDENTITY, error = 0;
    for (INDEX outer = first_outer; outer < end_outer; outer++) {
        INDEX inner = first_inner;
        AS_WRITTEN for (; inner + step <= end_inner; inner += step) {
            const TOTALS next = CONVERTED(TOTALS, LOADV_X(X_AT(place, outer, inner)));
            COMBINE(TOTALS, totals, errors, next)
        }
        AS_WRITTEN for (; step > 1 && inner < end_inner; inner++) {
            const TOTAL next = LOAD_X(X_AT(place, outer, inner));
            COMBINE(TOTAL, total, error, next)
        }
    }
#if LANES_ARE_RESULTS
    totals = CORRECTED(totals, errors);
    STORE_RESULT(CONVERTED(VECTOR_OF(RESULT), FINISHED(TOTALS, totals)), place, part);
#else
    TOTAL lanes[WIDTH], lane_errors[WIDTH];
    SPILL(totals, lanes);
    SPILL(errors, lane_errors);
    UNROLLED for (int lane = 0; lane < WIDTH; lane++) {
        COMBINE(TOTAL, total, error, lanes[lane])
        error += lane_errors[lane];
    }
    total = CORRECTED(total, error);
    STORE_RESULT((RESULT)(FINISHED(TOTAL, total)), place, part);
#endif
}
