// A running sum or product over rows of LENGTH elements, each cut into STRETCHES of STRETCH.
#include "common/sums.cl"

#define AT(count) (REVERSE ? LENGTH - 1 - (count) : (count))

// A product of floats keeps its power of two apart. The product of one stretch may be out of
// range, though the running product never is.
typedef struct {
    DATA_TYPE total, part;
    long power;
} Running;

INLINE Running start_running(void) {
    const Running running = {MULTIPLIES, 0, 0};
    return running;
}

INLINE void take_in(Running *running, const INDEX step, const DATA_TYPE term) {
#if MULTIPLIES && IS_FLOAT
    int of_term, of_product;
    running->total = frexp(running->total * frexp(term, &of_term), &of_product);
    running->power += of_term + of_product;
#elif MULTIPLIES
    running->total *= term;
#else
    ADD_TO_ROW_SUM(DATA_TYPE, running->total, running->part, step, term);
#endif
}

INLINE DATA_TYPE so_far(const Running running) {
#if MULTIPLIES && IS_FLOAT
    return ldexp(running.total, (int)clamp(running.power, -4096L, 4096L));
#else
    return running.total + running.part;
#endif
}
