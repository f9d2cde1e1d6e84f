// Random numbers from SplitMix64, whose n-th output follows directly from its state and n.
#define GOLDEN_GAMMA 0x9e3779b97f4a7c15UL

#if ADVANCES
// Runs after each draw, so that the next call goes on where this one stopped.
kernel void advance_random_state(PARAMETERS) {
    state[0] += 2 * (ulong)COUNT * GOLDEN_GAMMA;
}
#else
// In [0, 1), with as many bits as the output's type has, so that storing cannot round it to 1.
INLINE Y_TYPE fraction(ulong state, ulong number, int bits) {
    ulong mixed = state + number * GOLDEN_GAMMA;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9UL;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebUL;
    return (Y_TYPE)((mixed ^ (mixed >> 31)) >> (64 - bits)) / (Y_TYPE)(1UL << bits);
}

kernel void draw_random(PARAMETERS) {
    const ulong index = get_global_id(0);
    if (index >= COUNT)
        return;
    const Y_TYPE first = fraction(state[0], 2 * index, BITS);
#if IS_NORMAL  // Box and Muller's transform
    const Y_TYPE second = fraction(state[0], 2 * index + 1, BITS);
    const Y_TYPE drawn = sqrt(-2 * log(1 - first)) * cospi(2 * second);
    STORE_Y(index, drawn);
#else
    STORE_Y(index, first);
#endif
}
#endif
