// Rows that are pieces of the tensor in row-major order, and not along whole axes: the groups of
// channels of a group normalisation.
#define DATA_AT(row, at) DATA_FLAT((row) * LENGTH + (at))
#define SCALE_AT(row, at) SCALE_FLAT((row) * LENGTH + (at))
#define BIAS_AT(row, at) BIAS_FLAT((row) * LENGTH + (at))
#define STORE_RESULT(value, row, at) STORE_FLAT(value, (row) * LENGTH + (at))
