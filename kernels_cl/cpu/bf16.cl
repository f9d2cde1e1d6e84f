// Products of bf16 numbers, summed in f32 (vdpbf16ps, of x86 processors with AVX512_BF16).
//
// Two neighbours along the depth share a 32-bit word, the first in its low half. Such *pairs* are
// loaded, packed and transposed as floats, so that the kernels of f32 serve for them too.
//
// The instruction is declared under its name in LLVM, and tried in another process first, as in
// vnni.cl. Without NATIVE_BF16 its definition stands in, which gives the same values, slowly.

#include "cpu/vector.cl"

INLINE floatv first_of_pairs(floatv pairs) { return VECTOR(as_float)(VECTOR(as_int)(pairs) << 16); }

INLINE floatv second_of_pairs(floatv pairs) {
    return VECTOR(as_float)(VECTOR(as_int)(pairs) & ~0xffff);
}

#if NATIVE_BF16
#if __clang_major__ >= 16
typedef __bf16 __attribute__((ext_vector_type(2 * WIDTH))) pairv;
#else
typedef intv pairv;
#endif

#if WIDTH == 16
floatv VECTOR(vdpbf16ps)(floatv, pairv, pairv) __asm("llvm.x86.avx512bf16.dpbf16ps.512");
#elif WIDTH == 8
floatv VECTOR(vdpbf16ps)(floatv, pairv, pairv) __asm("llvm.x86.avx512bf16.dpbf16ps.256");
#else
floatv VECTOR(vdpbf16ps)(floatv, pairv, pairv) __asm("llvm.x86.avx512bf16.dpbf16ps.128");
#endif
#endif

// In each lane: `sum` plus the two products of the pairs in `a` and `b`.
INLINE floatv multiply_add_bf16(floatv a, floatv b, floatv sum) {
#if NATIVE_BF16
    return VECTOR(vdpbf16ps)(sum, __builtin_astype(a, pairv), __builtin_astype(b, pairv));
#else
    sum = fma(second_of_pairs(a), second_of_pairs(b), sum);
    return fma(first_of_pairs(a), first_of_pairs(b), sum);
#endif
}
