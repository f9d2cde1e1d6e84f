// Where an element of a convolution's product goes.
#include "gpu/bias.cl"
#define STORE_RESULT(sum, group, row, column) \
    STORE_FEATURE(WITH_BIAS(sum, (group) * ROWS + (row)), (group) * ROWS + (row), column)
