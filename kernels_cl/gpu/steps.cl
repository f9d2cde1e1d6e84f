// The operands of a product that takes its depth in steps of 32 bytes, as matrix units do.
//
// The depth is TAPS runs of STEPS steps. ELEMENT_AT(batch, row, tap, 0) is where a run starts in
// the data, or -1 in a convolution's padding, and its steps lie STEP_STRIDE elements apart.
// The weights are [batch][tap][step][PADDED_COLUMNS][8 words], with zeros past the depth.

#define WEIGHTS_AT(batch, step, column) \
    ((((batch) * TAPS * STEPS + (step)) * PADDED_COLUMNS + (column)) * 8)
#define DATA_WORDS(start, step) ((global const uint *)(data + (start) + (step) * STEP_STRIDE))

#ifdef DATA_ZERO
#define PADDING_WORD ((uint)(uchar)DATA_ZERO(0) * 0x01010101u)
#else
#define PADDING_WORD 0u
#endif
