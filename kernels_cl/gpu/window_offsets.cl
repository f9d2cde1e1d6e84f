// A convolution's data as the operand of a product: what each output pixel meets at each tap.
#include "gpu/window.cl"

#define WINDOW_TAPS (KERNEL_Z * KERNEL_Y * KERNEL_X)
#define ELEMENT_AT(group, pixel, tap, channel) \
    window_offset(ARGUMENTS, (group) * GROUP_CHANNELS + (channel), pixel, tap)

// -1 in the padding. Unsigned, as dividing by a constant is then a multiplication and a shift.
INLINE INDEX window_offset(PARAMETERS, const INDEX channel, const uint pixel, const uint tap) {
    const uint line = pixel / OUT_X, plane = line / OUT_Y;
    const INDEX image = plane / OUT_Z;
    const INDEX z = INPUT_Z((INDEX)(plane % OUT_Z), (INDEX)(tap / (KERNEL_Y * KERNEL_X)));
    const INDEX y = INPUT_Y((INDEX)(line % OUT_Y), (INDEX)(tap / KERNEL_X % KERNEL_Y));
    const INDEX x = INPUT_X((INDEX)(pixel % OUT_X), (INDEX)(tap % KERNEL_X));
    return INSIDE_Z(z) && INSIDE_Y(y) && INSIDE_X(x) ? DATA_AT(image, channel, z, y, x) : -1;
}
