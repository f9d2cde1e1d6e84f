// One dot product of bytes in two steps, to learn whether the runtime can compile them.

#include "cpu/maddubs.cl"

kernel TASK void try_maddubs(PARAMETERS) {
    intv a = words[0], b = words[1], sum = words[2];
    VECTOR(vstore)(sum + add_pairs(multiply_add_byte_pairs(a, b, (pairsv)0)), 0, words);
}
