// Four products of bytes added to an int. The bytes of `a` are signed, and those of `b` are unless
// UNSIGNED_BYTES says otherwise. With DOT_PRODUCT, this is cl_khr_integer_dot_product's function.
// Intel's compiler makes one dp4a instruction of the plain form too.

#if UNSIGNED_BYTES
#define BYTES_OF_B as_uchar4
#define PACKED_DOT dot_4x8packed_su_int
#else
#define BYTES_OF_B as_char4
#define PACKED_DOT dot_4x8packed_ss_int
#endif

#if DOT_PRODUCT && !defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
// The compiler declares it only for OpenCL C 3.0, and kernels are built as 1.2.
int __attribute__((overloadable)) PACKED_DOT(uint a, uint b);
#endif

INLINE int dot4(const uint a, const uint b, const int sum) {
#if DOT_PRODUCT && defined(cl_khr_integer_dot_product)
    return sum + PACKED_DOT(a, b);
#else
    const int4 left = convert_int4(as_char4(a)), right = convert_int4(BYTES_OF_B(b));
    return sum + left.x * right.x + left.y * right.y + left.z * right.z + left.w * right.w;
#endif
}
