// Copies an operand into whole steps (see steps.cl): [batch][step][PADDED_ROWS][8 words], with
// zeros past the ends. Its depth is TAPS runs of CHANNELS, which are joined with no gap, so a
// convolution of three channels fills its steps. Each item writes one word.
#include "gpu/steps.cl"
#include "gpu/unroll.cl"

#define IN_WORD (int)(4 / sizeof(DATA_STORED))

kernel void stage_steps(PARAMETERS) {
    const uint id = get_global_id(0), line = id / 8 / PADDED_ROWS;
    const INDEX row = id / 8 % PADDED_ROWS, step = line % STEPS, batch = line / STEPS;
    if (batch >= BATCHES) return;
    uint word = 0;
    UNROLLED for (int place = 0; place < IN_WORD; place++) {
        const uint k = (step * 8 + id % 8) * IN_WORD + place;
        if (row >= ROWS || k >= TAPS * CHANNELS) break;
        const INDEX at = ELEMENT_AT(batch, row, k / CHANNELS, (INDEX)(k % CHANNELS));
        word |= (uint)(at < 0 ? (DATA_STORED)PADDING_WORD : data[at]) << place * (32 / IN_WORD);
    }
    staged[id] = word;
}
