// One dot product of bf16 pairs, to learn whether the runtime can compile it.

#include "cpu/bf16.cl"

kernel TASK void try_bf16(PARAMETERS) {
    floatv a = as_float(words[0]), b = as_float(words[1]), sum = as_float(words[2]);
    VECTOR(vstore)(VECTOR(as_int)(multiply_add_bf16(a, b, sum)), 0, words);
}
