// Division and square roots of floats, correctly rounded on every device.
//
// OpenCL allows `/` and sqrt an error of a few units in the last place, and some GPUs compute
// a * (1 / b). Then 21 / 7 may fall just short of 3, and a Floor or a Convert after it is off by
// one. CORRECTLY_ROUNDED is a build option, given where the device's own operations are exact.
// Elsewhere their result is only a first guess, which fma corrects: it gives exact residuals.

#ifdef CORRECTLY_ROUNDED
#define QUOTIENT(floats, ints) return a / b
#define SQUARE_ROOT(floats, ints) return sqrt(x)
#else
#ifdef EMULATED
// The device at hand is exact, so its results are spoiled as far as OpenCL allows the GPU's to be.
#define ESTIMATE(value) ((value) * (1.0f - FLT_EPSILON))
#else
#define ESTIMATE(value) (value)
#endif

// The float `steps` places further from zero.
#define NEIGHBOUR(floats, ints, value, steps) as_##floats(as_##ints(value) + (steps))

// On mantissas, so that neither the inverse nor a residual leaves the range of floats. After one
// step of Newton's method, the quotient is the guess or its neighbour on the side of the residual.
// With a zero, an infinity or a NaN among the operands, the first guess is right.
#define QUOTIENT(floats, ints)                                                            \
    ints a_power, b_power;                                                                \
    const floats above = frexp(a, &a_power), below = frexp(b, &b_power);                  \
    const floats inverse = ESTIMATE(1.0f / below), first = above * inverse;               \
    const floats guess = fma(fma(-below, first, above), inverse, first);                  \
    const floats residual = fma(-below, guess, above);                                    \
    const ints outwards = residual * above > 0.0f ? (ints)(1) : (ints)(-1);               \
    const floats other = NEIGHBOUR(floats, ints, guess, outwards);                        \
    const floats best = fabs(fma(-below, other, above)) < fabs(residual) ? other : guess; \
    return isnormal(first) ? ldexp(best, a_power - b_power) : first

// By Tuckerman's test: r is the rounded root of m just if r * smaller < m <= r * larger.
#define SQUARE_ROOT(floats, ints)                                                    \
    ints power;                                                                      \
    const floats fraction = frexp(x, &power), mantissa = ldexp(fraction, power & 1); \
    const floats first = ESTIMATE(sqrt(mantissa));                                   \
    const floats guess = fma(fma(-first, first, mantissa), 0.5f / first, first);     \
    const floats smaller = NEIGHBOUR(floats, ints, guess, -1);                       \
    const floats larger = NEIGHBOUR(floats, ints, guess, 1);                         \
    floats best = fma(-guess, larger, mantissa) > 0.0f ? larger : guess;             \
    best = fma(-guess, smaller, mantissa) <= 0.0f ? smaller : best;                  \
    return isnormal(first) ? ldexp(best, power >> 1) : first
#endif

// Each is named after its type, so that JOIN(divide_, TYPE) finds it. Never paste onto a whole
// name, as in JOIN(divide_float, 8): where kernels share a program, that name is a macro.
INLINE float divide_float(float a, float b) { QUOTIENT(float, int); }
INLINE float2 divide_float2(float2 a, float2 b) { QUOTIENT(float2, int2); }
INLINE float3 divide_float3(float3 a, float3 b) { QUOTIENT(float3, int3); }
INLINE float4 divide_float4(float4 a, float4 b) { QUOTIENT(float4, int4); }
INLINE float8 divide_float8(float8 a, float8 b) { QUOTIENT(float8, int8); }
INLINE float16 divide_float16(float16 a, float16 b) { QUOTIENT(float16, int16); }

INLINE float sqrt_float(float x) { SQUARE_ROOT(float, int); }
INLINE float2 sqrt_float2(float2 x) { SQUARE_ROOT(float2, int2); }
INLINE float3 sqrt_float3(float3 x) { SQUARE_ROOT(float3, int3); }
INLINE float4 sqrt_float4(float4 x) { SQUARE_ROOT(float4, int4); }
INLINE float8 sqrt_float8(float8 x) { SQUARE_ROOT(float8, int8); }
INLINE float16 sqrt_float16(float16 x) { SQUARE_ROOT(float16, int16); }
