// Multiply-adds and nothing else, in enough independent chains to hide their latency.
// Defines: VECTOR (float, float4...), and MULTIPLY_ADD, since some drivers emulate fma slowly.

#define EACH_CHAIN(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11)
#define START(n) VECTOR chain##n = seed + (float)n;
#define ADVANCE(n) chain##n = MULTIPLY_ADD(chain##n, factor, seed);
#define COLLECT(n) total += chain##n;

__attribute__((vec_type_hint(VECTOR)))
kernel void peak_arithmetic(global const VECTOR *values, global VECTOR *totals, const int repeats) {
    // Read from memory, so that the compiler can assume nothing of any lane.
    const VECTOR seed = values[get_global_id(0)];
    const VECTOR factor = 0.5f - seed;
    EACH_CHAIN(START)
    for (int repeat = 0; repeat < repeats; repeat++) {
        EACH_CHAIN(ADVANCE)
    }
    VECTOR total = 0.0f;
    EACH_CHAIN(COLLECT)
    totals[get_global_id(0)] = total;
}
