// Packing bf16 matrices that are not constant as panels of pairs:
// [matrix][panel][pair][COLUMN_RUN]. What lies past the depth or the last column is zero.

#include "cpu/vector.cl"

#define PANELS CEIL_DIVIDE(COLUMNS, COLUMN_RUN)
#define PAIRS CEIL_DIVIDE(DEPTH, 2)

kernel TASK void pack_pairs(PARAMETERS) {
    EACH_OF_SHARE(piece, MATRICES * PANELS) {
        long column = piece % PANELS * COLUMN_RUN;
        int count = LESSER(COLUMN_RUN, COLUMNS - column);
        const global ushort *source = bits + MATRIX_OFFSET(piece / PANELS) + column * COLUMN_STRIDE;
        global uint *target = (global uint *)packed + piece * PAIRS * COLUMN_RUN;
        ROLLED for (long k = 0; k < DEPTH; k += 2, target += COLUMN_RUN) {
            const global ushort *first = source + k * DEPTH_STRIDE;
            const global ushort *second = source + LESSER(k + 1, DEPTH - 1) * DEPTH_STRIDE;
            const uint kept = k + 1 < DEPTH ? 0xffffffffu : 0xffffu;
            int c = 0;
            for (; COLUMN_STRIDE == 1 && c + WIDTH <= count; c += WIDTH) {
                VECTOR(uint) low = VECTOR(convert_uint)(VECTOR(vload)(0, first + c));
                VECTOR(uint) high = VECTOR(convert_uint)(VECTOR(vload)(0, second + c));
                VECTOR(vstore)((low | high << 16) & kept, 0, target + c);
            }
            for (; c < count; c++)
                target[c] =
                    (first[c * COLUMN_STRIDE] | (uint)second[c * COLUMN_STRIDE] << 16) & kept;
            for (; c < COLUMN_RUN; c++) target[c] = 0;
        }
    }
}
