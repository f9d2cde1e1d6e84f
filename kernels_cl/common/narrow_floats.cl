// Conversions between float and the narrower floating-point types. All round to nearest even.

INLINE float rounded_to_f16(float value) {
    ushort bits;
    vstore_half_rte(value, 0, (private half *)&bits);
    return vload_half(0, (private const half *)&bits);
}

// The code of `value`, which is a float or a vector of `n`, in the low half of each uint.
#define BF16_BITS(n, value)                                                           \
    ((value != value ? as_uint##n(value) | 0x400000u                                  \
                     : as_uint##n(value) + 0x7fffu + (as_uint##n(value) >> 16 & 1u)) >> 16)

// The magnitude that the exponent and mantissa fields in `code` stand for.
INLINE float decode_magnitude(int code, int mantissa_bits, int bias) {
    if (code >> mantissa_bits == 0)
        return code * as_float((128 - bias - mantissa_bits) << 23);
    return as_float((code + ((127 - bias) << mantissa_bits)) << (23 - mantissa_bits));
}

// The fields nearest to |value|. Past the format's range, the result simply keeps growing.
INLINE int encode_magnitude(float value, int mantissa_bits, int bias) {
    const int bits = as_int(value) & 0x7fffffff, dropped = 23 - mantissa_bits;
    if (bits < (128 - bias) << 23)
        return convert_int_rte(as_float(bits) * as_float((126 + bias + mantissa_bits) << 23));
    const uint rounded = (uint)bits + (1 << (dropped - 1)) - 1 + ((bits >> dropped) & 1);
    return (int)(rounded >> dropped) - ((127 - bias) << mantissa_bits);
}

INLINE float with_sign(float magnitude, int is_negative) {
    return is_negative ? -magnitude : magnitude;
}

// Formats with neither infinity nor NaN saturate, and take NaN for a zero of the other sign.
INLINE float from_finite(int code, int sign, int mantissa_bits, int bias) {
    return with_sign(decode_magnitude(code & (sign - 1), mantissa_bits, bias), code & sign);
}

INLINE uchar to_finite(float value, int sign, int mantissa_bits, int bias) {
    if (isnan(value))
        return signbit(value) ? 0 : sign;
    return min(encode_magnitude(value, mantissa_bits, bias), sign - 1) | signbit(value) * sign;
}

// The "fnuz" formats have no negative zero: that code is their only NaN.
INLINE float from_unsigned_zero(int code, int mantissa_bits, int bias) {
    return code == 0x80 ? NAN : from_finite(code, 0x80, mantissa_bits, bias);
}

INLINE uchar to_unsigned_zero(float value, int mantissa_bits, int bias) {
    const int code = encode_magnitude(value, mantissa_bits, bias);
    return code > 0x7f ? 0x80 : code == 0 ? 0 : code | signbit(value) << 7;
}

INLINE float from_f4e2m1(uchar code) { return from_finite(code, 0x08, 1, 1); }
INLINE float from_f6e2m3(uchar code) { return from_finite(code, 0x20, 3, 1); }
INLINE float from_f6e3m2(uchar code) { return from_finite(code, 0x20, 2, 3); }
INLINE float from_f8e4m3fnuz(uchar code) { return from_unsigned_zero(code, 3, 8); }
INLINE float from_f8e5m2fnuz(uchar code) { return from_unsigned_zero(code, 2, 16); }
INLINE uchar to_f4e2m1(float value) { return to_finite(value, 0x08, 1, 1); }
INLINE uchar to_f6e2m3(float value) { return to_finite(value, 0x20, 3, 1); }
INLINE uchar to_f6e3m2(float value) { return to_finite(value, 0x20, 2, 3); }
INLINE uchar to_f8e4m3fnuz(float value) { return to_unsigned_zero(value, 3, 8); }
INLINE uchar to_f8e5m2fnuz(float value) { return to_unsigned_zero(value, 2, 16); }

INLINE float from_f8e4m3fn(uchar code) {
    return (code & 0x7f) == 0x7f ? NAN : from_finite(code, 0x80, 3, 7);
}

INLINE uchar to_f8e4m3fn(float value) {
    return min(encode_magnitude(value, 3, 7), 0x7f) | signbit(value) << 7;
}

INLINE float from_f8e5m2(uchar code) {
    const ushort bits = code << 8;
    return vload_half(0, (private const half *)&bits);
}

INLINE uchar to_f8e5m2(float value) {
    return (isnan(value) ? 0x7e : min(encode_magnitude(value, 2, 15), 0x7c)) | signbit(value) << 7;
}

// A bare exponent: there is no sign and no zero, and a tie rounds up.
INLINE float from_f8e8m0(uchar code) {
    return code == 0xff ? NAN : as_float(code == 0 ? 0x400000 : code << 23);
}

INLINE uchar to_f8e8m0(float value) {
    const int bits = as_int(value);
    if (bits <= 0 || !isfinite(value))
        return 0xff;
    return bits <= 0x400000 ? 0 : (bits + 0x400000) >> 23;
}
