// A window that slides over any number of axes. `position` and `tap` are flat, row-major indices
// into the output's spatial axes and into the kernel.

typedef struct {
    INDEX offset;     // from the start of a plane of x; 0 unless on_data
    bool on_data;
    bool on_padded;   // false only where a last window overhangs the padding too
} Tap;

INLINE Tap locate_tap(PARAMETERS, INDEX position, INDEX tap) {
    Tap found = {0, true, true};
#define LOCATE_ON_AXIS(a)                                                                    \
    {                                                                                        \
        const INDEX at =                                                                     \
            position % POSITIONS##a * STRIDE##a + tap % KERNEL##a * DILATION##a - BEFORE##a; \
        found.on_data &= at >= 0 && at < EXTENT##a && at % DATA_DILATION##a == 0;            \
        found.on_padded &= at < EXTENT##a + AFTER##a;                                        \
        found.offset += at / DATA_DILATION##a * X_STEP##a;                                   \
        position /= POSITIONS##a;                                                            \
        tap /= KERNEL##a;                                                                    \
    }
    FOR_AXES_FROM_INNERMOST(LOCATE_ON_AXIS)
    found.offset = found.on_data ? found.offset : 0;
    return found;
}
