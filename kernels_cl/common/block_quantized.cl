// Reading packed weights as the graph holds them. Element k of row n is
// (LEVEL(n, k) - ZERO(n, block)) * SCALE(n, block), where block = k / BLOCK_SIZE.

#define IN_A_BYTE (8 / BITS)
#define FIELD(byte, place) (((byte) >> ((place) % IN_A_BYTE * BITS)) & ((1 << BITS) - 1))

#define LEVEL(n, k) FIELD(LOAD_LEVELS((n) * ROW_BYTES + (k) / IN_A_BYTE), k)
#define SCALE(n, block) LOAD_SCALES((n) * BLOCKS + (block))

#if !HAS_ZEROS
#define ZERO(n, block) (1 << (BITS - 1))
#elif ZEROS_ARE_PACKED
#define ZERO_BYTES ((BLOCKS + IN_A_BYTE - 1) / IN_A_BYTE)
#define ZERO(n, block) FIELD(LOAD_ZEROS((n) * ZERO_BYTES + (block) / IN_A_BYTE), block)
#else
#define ZERO(n, block) LOAD_ZEROS((n) * BLOCKS + (block))
#endif
