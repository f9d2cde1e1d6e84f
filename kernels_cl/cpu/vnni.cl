// The 8-bit dot product of x86 processors with VNNI (vpdpbusd).
//
// OpenCL C cannot name it, so it is declared under its name in LLVM. A compiler that cannot emit
// it aborts, which is why instructions.py first runs try_vnni.cl in another process.

#include "cpu/vector.cl"

#if __clang_major__ >= 22
typedef char __attribute__((ext_vector_type(4 * WIDTH))) quadv;
#else
typedef intv quadv;
#endif

#if WIDTH == 16
intv VECTOR(vpdpbusd)(intv, quadv, quadv) __asm("llvm.x86.avx512.vpdpbusd.512");
#elif WIDTH == 8
intv VECTOR(vpdpbusd)(intv, quadv, quadv) __asm("llvm.x86.avx512.vpdpbusd.256");
#else
intv VECTOR(vpdpbusd)(intv, quadv, quadv) __asm("llvm.x86.avx512.vpdpbusd.128");
#endif

// In each lane: `sum` plus the four products of the unsigned bytes of `a` and the signed of `b`.
INLINE intv multiply_add_bytes(intv a, intv b, intv sum) {
    return VECTOR(vpdpbusd)(sum, __builtin_astype(a, quadv), __builtin_astype(b, quadv));
}
