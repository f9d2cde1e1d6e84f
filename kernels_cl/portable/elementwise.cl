// The output as ROWS by COLUMNS. COMPUTE, generated, does one vector of it, loads and store too.
// A work-item takes ROW_SPAN rows of one piece of COLUMN_SPAN columns; the last piece is longer.
#include "portable/vectors.cl"

VECTORISED kernel void elementwise(PARAMETERS) {
    const INDEX piece = (INDEX)get_global_id(0) % PIECES;
    const INDEX first_row = (INDEX)get_global_id(0) / PIECES * ROW_SPAN;
    const INDEX end_row = min(first_row + ROW_SPAN, ROWS);
    const INDEX first = piece * COLUMN_SPAN;
    const INDEX end = COLUMN_SPAN > 1 && piece == PIECES - 1 ? COLUMNS : first + COLUMN_SPAN;
    for (INDEX row = first_row; row < end_row; row++) {
#if HAS_SINGLES
        INDEX column = first;
        for (; column + WIDTH <= end; column += WIDTH)
            COMPUTE(row, column);
        for (; column < end; column++)
            COMPUTE_ONE(row, column);
#else
        for (INDEX column = first; column < end; column += WIDTH)
            COMPUTE(row, COLUMNS % WIDTH == 0 ? column : min(column, end - WIDTH));
#endif
    }
}
