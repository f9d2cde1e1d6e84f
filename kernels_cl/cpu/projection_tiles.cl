// Multiplying a projection's staged rows by VECTORS panels of its weights.
//
// A *tile* keeps the sums of `rows` rows and `vectors` panels in registers, and decodes the weights
// as it goes. Both counts are constants at each call. With many rows of floats, decoding for each
// tile would cost too much, so the weights are expanded once and go through the GEMM microkernel.

#include "cpu/microkernel.cl"
#include "cpu/projection_weights.cl"

#define TILE_ROW(r) UNROLL for (int r = 0; r < TALLEST_TILE; r++) if (r < rows)
#define TILE_PANEL(v) UNROLL for (int v = 0; v < STREAMS; v++) if (v < vectors)

#if INT8
// vnni.cl or maddubs.cl stands before this file. 16 bits hold a group's sums of 4-bit levels.
#if VNNI
#define dotsv intv
#define FIRST_DOTS(offset) (offset)
#define ADD_QUADS multiply_add_bytes
#define WHOLE_DOTS(dots, offset) (dots)
#else
#define dotsv pairsv
#define FIRST_DOTS(offset) 0
#define ADD_QUADS multiply_add_byte_pairs
#define WHOLE_DOTS(dots, offset) (add_pairs(dots) + (offset))
#endif

#define GROUP_SCALE(r) x[(r) * PITCH + GROUP / 4]
#define GROUP_SUM(r) x[(r) * PITCH + GROUP / 4 + 1]
#define OFFSET(r) (HAS_ZEROS ? 0 : as_int(GROUP_SUM(r)))

// Add one group of each row, at `x`, times that part of a record.
INLINE void add_group(int rows, int vectors, floatv sums[TALLEST_TILE][STREAMS],
                      const global float *x, const Panel records[STREAMS], int group) {
    const uint mask = ((1u << BITS) - 1) * 0x01010101;
    dotsv dots[TALLEST_TILE][STREAMS];
    TILE_ROW(r) TILE_PANEL(v) dots[r][v] = FIRST_DOTS(OFFSET(r));
    UNROLL for (int quad = 0; quad < GROUP / 4; quad++) {
        const int index = group * (GROUP / PER_WORD) + quad / (8 / BITS);
        intv levels[STREAMS];
        TILE_PANEL(v) levels[v] =
            VECTOR(as_int)(words_at(records[v], index) >> (quad % (8 / BITS) * BITS) & mask);
        TILE_ROW(r) TILE_PANEL(v) dots[r][v] =
            ADD_QUADS(levels[v], as_int(x[r * PITCH + quad]), dots[r][v]);
    }
    TILE_PANEL(v) TILE_ROW(r) {
        floatv dot = VECTOR(convert_float)(WHOLE_DOTS(dots[r][v], OFFSET(r)));
        if (HAS_ZEROS) dot = fma(-zeros_of(records[v]), GROUP_SUM(r), dot);
        sums[r][v] = fma(dot, scales_of(records[v]) * GROUP_SCALE(r), sums[r][v]);
    }
}

INLINE void add_block(int rows, int vectors, floatv sums[TALLEST_TILE][STREAMS],
                      const global float *staged_rows, const Panel records[STREAMS], int block) {
    const global float *x = staged_rows + block * (BLOCK_SIZE / GROUP * GROUP_WORDS);
    ROLLED for (int group = 0; group < BLOCK_SIZE / GROUP; group++) {
        TILE_PANEL(v) prefetch_part(records[v], group, BLOCK_SIZE / GROUP);
        add_group(rows, vectors, sums, x + group * GROUP_WORDS, records, group);
    }
}
#else
// Each block is summed on its own, so the error grows with the number of blocks alone.
INLINE void add_block(int rows, int vectors, floatv sums[TALLEST_TILE][STREAMS],
                      const global float *staged_rows, const Panel records[STREAMS], int block) {
    const global float *x = staged_rows + block * BLOCK_SIZE;
    floatv parts[TALLEST_TILE][STREAMS];
    TILE_ROW(r) TILE_PANEL(v) parts[r][v] = 0.0f;
    ROLLED for (int index = 0; index < BLOCK_SIZE / PER_WORD; index++) {
        TILE_PANEL(v) prefetch_part(records[v], index, BLOCK_SIZE / PER_WORD);
        UNROLL for (int place = 0; place < PER_WORD; place++) TILE_PANEL(v) {
            const floatv weight = WEIGHTS_OF(records[v], index, place);
            TILE_ROW(r) parts[r][v] =
                fma(weight, x[r * PITCH + index * PER_WORD + place], parts[r][v]);
        }
    }
    TILE_PANEL(v) TILE_ROW(r) sums[r][v] = fma(parts[r][v], scales_of(records[v]), sums[r][v]);
}
#endif

// A taller tile has registers for fewer panels, and takes them in turns.
INLINE void multiply_tile(int rows, int count, const global float *x, const Panel panels[STREAMS],
                          floatv *results) {
    const int vectors = LESSER(count, TILE_SUMS / rows);
    ROLLED for (int first = 0; first < count; first += vectors) {
        floatv sums[TALLEST_TILE][STREAMS];
        TILE_ROW(r) TILE_PANEL(v) sums[r][v] = 0.0f;
        ROLLED for (int block = 0; block < BLOCKS; block++) {
            Panel records[STREAMS];
            TILE_PANEL(v) records[v] = panels[first + v] + block * RECORD_BYTES;
            add_block(rows, vectors, sums, x, records, block);
        }
        TILE_ROW(r) TILE_PANEL(v) results[r * VECTORS + first + v] = sums[r][v];
    }
}

#if !INT8
#define CHUNK_BLOCKS GREATER(CHUNK_DEPTH / BLOCK_SIZE, 1)

INLINE void expand_chunk(floatv *expanded, const Panel panels[VECTORS], int first, int blocks) {
    ROLLED for (int block = 0; block < blocks; block++)
        ROLLED for (int v = 0; v < VECTORS; v++) {
            const Panel record = panels[v] + (first + block) * RECORD_BYTES;
            const floatv scales = scales_of(record);
            floatv *target = expanded + block * BLOCK_SIZE * VECTORS + v;
            for (int index = 0; index < BLOCK_SIZE / PER_WORD; index++)
                UNROLL for (int place = 0; place < PER_WORD; place++)
                    target[(index * PER_WORD + place) * VECTORS] =
                        WEIGHTS_OF(record, index, place) * scales;
        }
}

INLINE void add_tile(int rows, const global float *x, const floatv *expanded, int depth,
                     Lookahead ahead, floatv *results) {
    floatv sums[ROWS][VECTORS];
    const global float *left[ROWS];
    const int vectors = VECTORS;
    EACH_ROW(r) left[r] = x + r * PITCH;
    tile_clear(rows, vectors, sums);
    tile_accumulate(rows, vectors, sums, left, 1, expanded, depth, &ahead);
    EACH_ROW(r) EACH_VECTOR(v) results[r * VECTORS + v] += sums[r][v];
}

// Not inlined, so that a token's kernel keeps a small frame.
static __attribute__((noinline)) void multiply_expanded(int rows, const global float *x,
                                                        const Panel *panels, floatv *results) {
    floatv expanded[CHUNK_BLOCKS * BLOCK_SIZE * VECTORS];
    for (int i = 0; i < rows * VECTORS; i++) results[i] = 0.0f;
    // The tiles take turns among the panels to fetch the next chunk, `step` bytes at each step.
    const int turns = GREATER(rows / ROWS / VECTORS, 1);
    const int step = LESSER(CEIL_DIVIDE(RECORD_BYTES, BLOCK_SIZE * turns), CACHE_LINE);
    ROLLED for (int block = 0; block < BLOCKS; block += CHUNK_BLOCKS) {
        const int blocks = LESSER(CHUNK_BLOCKS, BLOCKS - block), depth = blocks * BLOCK_SIZE;
        const long next = (long)(block + blocks) * RECORD_BYTES;
        expand_chunk(expanded, panels, block, blocks);
        int row = 0, tile = 0;
        UNROLL for (int size = 0; size < 3; size++) {
            const int height = size == 0 ? ROWS : 3 - size;
            ROLLED for (; row + height <= rows; row += height, tile++) {
                const Panel wanted = panels[tile % VECTORS] + next + tile / VECTORS * depth * step;
                add_tile(height, x + row * PITCH + block * BLOCK_SIZE, expanded, depth,
                         (Lookahead){(const global char *)wanted, step}, results + row * VECTORS);
            }
        }
    }
}
#endif

// results[row * VECTORS + v] = staged row `row` times panel v.
INLINE void multiply_rows(int rows, const global float *x, const Panel panels[VECTORS],
                          floatv *results) {
#if !INT8
    if (rows > MOST_DECODED_ROWS) {
        multiply_expanded(rows, x, panels, results);
        return;
    }
#endif
    int row = 0;
    UNROLL for (int height = TALLEST_TILE; height > 0; height /= 2)
        ROLLED for (; row + height <= rows; row += height)
            multiply_tile(height, VECTORS, x + row * PITCH, panels, results + row * VECTORS);
}
