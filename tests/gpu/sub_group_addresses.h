// Intel's sub-group functions for Oclgrind, which lacks them. They touch the memory that the real
// ones would, so races and stray accesses show. But no value crosses lanes, so results are wrong.
#define EMULATED
#define get_sub_group_local_id() (get_local_id(0) % LANES)
#define get_sub_group_id() (get_local_id(0) / LANES)
#define sub_group_broadcast(value, lane) (value)
#define sub_group_reduce_max(value) (value)
#define sub_group_reduce_add(value) (value)
#define intel_sub_group_shuffle(value, lane) (value)

#define BLOCK(p, n) (p)[get_sub_group_local_id() + (n) * LANES]
#define FOUR_BLOCKS(p, n) BLOCK(p, n), BLOCK(p, n + 1), BLOCK(p, n + 2), BLOCK(p, n + 3)
#define intel_sub_group_block_read(p) BLOCK(p, 0)
#define intel_sub_group_block_read4(p) (uint4)(FOUR_BLOCKS(p, 0))
#define intel_sub_group_block_read8(p) (uint8)(FOUR_BLOCKS(p, 0), FOUR_BLOCKS(p, 4))
#define intel_sub_group_block_read_us(p) BLOCK(p, 0)
#define intel_sub_group_block_read_us8(p) (ushort8)(FOUR_BLOCKS(p, 0), FOUR_BLOCKS(p, 4))
