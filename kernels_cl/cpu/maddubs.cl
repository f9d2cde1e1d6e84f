// Products of bytes on x86 processors without VNNI (vpmaddubsw, vpmaddwd).
//
// They are declared under their names in LLVM, and tried first, as vnni.cl explains.

#include "cpu/vector.cl"

typedef short pairsv __attribute__((ext_vector_type(2 * WIDTH)));
typedef char bytesv __attribute__((ext_vector_type(4 * WIDTH)));

#if WIDTH == 16
pairsv VECTOR(vpmaddubsw)(bytesv, bytesv) __asm("llvm.x86.avx512.pmaddubs.w.512");
intv VECTOR(vpmaddwd)(pairsv, pairsv) __asm("llvm.x86.avx512.pmaddw.d.512");
#elif WIDTH == 8
pairsv VECTOR(vpmaddubsw)(bytesv, bytesv) __asm("llvm.x86.avx2.pmadd.ub.sw");
intv VECTOR(vpmaddwd)(pairsv, pairsv) __asm("llvm.x86.avx2.pmadd.wd");
#else
pairsv VECTOR(vpmaddubsw)(bytesv, bytesv) __asm("llvm.x86.ssse3.pmadd.ub.sw.128");
intv VECTOR(vpmaddwd)(pairsv, pairsv) __asm("llvm.x86.sse2.pmadd.wd");
#endif

// `sums` plus, in each 16 bits, two products of the unsigned bytes of `a` and the signed of `b`.
// The caller must see to it that they fit.
INLINE pairsv multiply_add_byte_pairs(intv a, intv b, pairsv sums) {
    return sums + VECTOR(vpmaddubsw)(__builtin_astype(a, bytesv), __builtin_astype(b, bytesv));
}

INLINE intv add_pairs(pairsv sums) { return VECTOR(vpmaddwd)(sums, (pairsv)1); }
