// The geometry of a sliding window. Spatial axes that the data lacks have extent 1.
#define INPUT_Z(output, tap) ((output) * STRIDE_Z + (tap) * DILATION_Z - BEFORE_Z)
#define INPUT_Y(output, tap) ((output) * STRIDE_Y + (tap) * DILATION_Y - BEFORE_Y)
#define INPUT_X(output, tap) ((output) * STRIDE_X + (tap) * DILATION_X - BEFORE_X)

// A negative coordinate is a large unsigned one, so one comparison tests both ends.
#define INSIDE_Z(z) ((uint)(z) < (uint)IN_Z)
#define INSIDE_Y(y) ((uint)(y) < (uint)IN_Y)
#define INSIDE_X(x) ((uint)(x) < (uint)IN_X)
