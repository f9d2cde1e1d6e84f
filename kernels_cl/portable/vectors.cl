// Code that reads the same for WIDTH lanes as for one.

#if WIDTH == 1
#define VECTOR_OF(type) type
#define VECTORISED
#define SPILL(vector, lanes) lanes[0] = vector
#else
#define VECTOR_OF(type) JOIN(type, WIDTH)
// The hint keeps a CPU's compiler from vectorising across work-items as well.
#define VECTORISED __attribute__((vec_type_hint(VECTOR_OF(float))))
#define SPILL(vector, lanes) JOIN(vstore, WIDTH)(vector, 0, lanes)
#endif

#define CONVERTED(type, value) JOIN(convert_, type)(value)
#define UNROLLED _Pragma("unroll")
// For loops that accumulate. Intel's CPU compiler can crash when it vectorises one of 16-bit data.
#define AS_WRITTEN _Pragma("clang loop vectorize(disable)")
