// Integer arithmetic that has no operator. Results wrap, so a cast to a narrower type is right.

INLINE ulong unsigned_power(ulong base, ulong exponent) {
    ulong result = 1;
    for (; exponent != 0; exponent >>= 1, base *= base)
        result *= exponent & 1 ? base : 1;
    return result;
}

// A negative exponent gives a fraction, which rounds toward zero.
INLINE long signed_power(long base, long exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    return unsigned_power(base, exponent < 0 ? exponent & 1 : exponent);
}
