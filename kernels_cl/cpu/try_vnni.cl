// One 8-bit dot product, to learn whether the runtime can compile it.

#include "cpu/vnni.cl"

kernel TASK void try_vnni(PARAMETERS) {
    intv a = words[0], b = words[1], sum = words[2];
    VECTOR(vstore)(multiply_add_bytes(a, b, sum), 0, words);
}
