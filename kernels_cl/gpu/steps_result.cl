// What becomes of WIDTH adjacent sums of a product in steps, before the epilogue.
//
// The integers were multiplied with their zero points still in them. Over the depth,
//   sum (x - x_zero) (w - w_zero) = sum x w - x_zero sum (w - w_zero) - w_zero sum x.

#define FEATURE(batch, column) (GROUPED ? (batch) * COLUMNS + (column) : (column))
#define STORE_RESULT(sums, batch, row, column) \
    store_sums(ARGUMENTS, sums, batch, row, FEATURE(batch, column))

INLINE void store_sums(PARAMETERS, RESULTS sums, const INDEX batch, const INDEX row,
                       const INDEX feature) {
#ifdef LOAD_COLUMN_SUMS
    sums -= DATA_ZERO(row) * LOADV_COLUMN_SUMS(feature);
#endif
#ifdef LOAD_ROW_SUMS
    sums -= LOAD_ROW_SUMS(batch * ROWS + row) * LOADV_WEIGHT_ZEROS(feature);
#endif
#ifdef LOAD_BIAS
    sums += LOADV_BIAS(feature);
#endif
    STORE_FEATURES(sums, batch, row, feature);
}
