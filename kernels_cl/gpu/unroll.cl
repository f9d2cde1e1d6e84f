// An array stays in registers only if every loop over it is unrolled.
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define CEIL_DIV(size, divisor) (((size) + (divisor) - 1) / (divisor))
