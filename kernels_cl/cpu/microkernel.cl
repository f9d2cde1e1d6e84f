// The GEMM microkernel, used by every product: a tile of ROWS x VECTORS sums, kept in registers.
//
// The left operand is read one element at a time and broadcast, so it may have any strides. The
// right one comes as a *panel*: for each step of the depth, VECTORS consecutive vectors. `rows`
// and `vectors` are constants at each call, so the loops over them vanish; tiles at an edge use
// smaller ones.

#include "cpu/vector.cl"

#define PANEL_WIDTH (VECTORS * WIDTH)

// The rows left over after the full tiles go through this smaller tile. A launch that knows how
// many they are says so.
#ifndef EDGE_ROWS
#define EDGE_ROWS LESSER(ROWS, 2)
#define HAS_EDGE 1
#endif

#if INTEGERS
// A word holds neighbours along the depth: two 16-bit integers, or four bytes as QUADS.
typedef int word;
#define wordv intv
#if QUADS
// vnni.cl stands before this file.
#define MULTIPLY_ADD multiply_add_bytes
#elif defined(__clang__)
// In this form compilers find the one instruction that does it (vpmaddwd, vpdpwssd).
#define PAIRS __attribute__((ext_vector_type(2 * WIDTH)))
typedef short PAIRS narrow_pairs;
typedef int PAIRS wide_pairs;
#define WIDEN(words) __builtin_convertvector(__builtin_astype(words, narrow_pairs), wide_pairs)
INLINE intv multiply_add_pairs(intv a, intv b, intv sum) {
    wide_pairs products = WIDEN(a) * WIDEN(b);
    return sum + (products.even + products.odd);
}
#define MULTIPLY_ADD multiply_add_pairs
#else
#define MULTIPLY_ADD(a, b, sum) (sum + (a >> 16) * (b >> 16) + (a << 16 >> 16) * (b << 16 >> 16))
#endif
#else
typedef float word;
#define wordv floatv
#if BF16
// A word is a pair of bf16. bf16.cl stands before this file.
#define MULTIPLY_ADD multiply_add_bf16
#else
#define MULTIPLY_ADD(a, b, sum) fma(a, b, sum)
#endif
#endif

#if PRIVATE_PANEL
#define PANEL_SPACE private
#else
#define PANEL_SPACE global
#endif

typedef struct {
    const global word *start;
    long row_stride, column_stride;
} Matrix;

// The part of `matrix` from one of its elements on.
INLINE Matrix from_element(Matrix matrix, long row, long column) {
    matrix.start += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

INLINE Matrix transposed(Matrix m) { return (Matrix){m.start, m.column_stride, m.row_stride}; }

// The first row of block `block`, when `rows` rows are dealt into `blocks` blocks of whole tiles.
INLINE long block_start(long rows, long block, long blocks) {
    return min(rows, SHARE_START(CEIL_DIVIDE(rows, ROWS), block, blocks) * ROWS);
}

#define EACH_ROW(r) UNROLL for (int r = 0; r < ROWS; r++) if (r < rows)
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < VECTORS; v++) if (v < vectors)

INLINE void tile_clear(int rows, int vectors, wordv sums[ROWS][VECTORS]) {
    EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = 0;
}

INLINE void tile_load(int rows, int vectors, wordv sums[ROWS][VECTORS], const wordv *from) {
    EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = from[r * VECTORS + v];
}

INLINE void tile_store(int rows, int vectors, wordv sums[ROWS][VECTORS], wordv *to) {
    EACH_ROW(r) EACH_VECTOR(v) to[r * VECTORS + v] = sums[r][v];
}

INLINE void tile_carry(int rows, int vectors, wordv sums[ROWS][VECTORS], wordv *totals) {
    EACH_ROW(r) EACH_VECTOR(v) CARRY(wordv, totals[r * VECTORS + v], sums[r][v]);
}

// Weights come from memory once, so the next panel is fetched while this one is in use: a few
// bytes at each step, in order to finish just as the last tile does.
typedef struct {
    const global char *next;
    int step;
} Lookahead;

INLINE Lookahead look_ahead(const global void *next_panel, int rows) {
    int step = CEIL_DIVIDE(PANEL_WIDTH * (int)sizeof(word), CEIL_DIVIDE(rows, ROWS));
    return (Lookahead){(const global char *)next_panel, min(step, 64)};
}

// Where all the weights stay cached, it is the `rows` of the next tile that must be fetched, in the
// course of `steps`.
INLINE Lookahead look_ahead_at_rows(const global word *rows, long row_words, long steps) {
    long step = CEIL_DIVIDE(ROWS * row_words * (long)sizeof(word), steps);
    return (Lookahead){(const global char *)rows, LESSER(step, 64)};
}

// A narrow tile has too few instructions in a step to hide those of the loop.
#if VECTORS == 1
#define DEPTH_LOOP _Pragma("unroll 4")
#else
#define DEPTH_LOOP ROLLED
#endif

// sums[r] += left[r][k * stride] * panel[k], over k < depth. `ahead` may be null.
INLINE void tile_accumulate(int rows, int vectors, wordv sums[ROWS][VECTORS],
                            const global word *left[ROWS], long stride,
                            const PANEL_SPACE wordv *panel, long depth, Lookahead *ahead) {
    DEPTH_LOOP for (long k = 0; k < depth; k++) {
        if (ahead) {
            PREFETCH(ahead->next);
            ahead->next += ahead->step;
        }
        EACH_ROW(r) {
            wordv element = left[r][k * stride];
            EACH_VECTOR(v) sums[r][v] = MULTIPLY_ADD(element, panel[k * VECTORS + v], sums[r][v]);
        }
    }
}

// The same for a part of a long sum: each run is carried into `totals`, which lie as a stored tile.
// `terms` counts those since the last carry.
INLINE void tile_accumulate_runs(int rows, int vectors, wordv sums[ROWS][VECTORS],
                                 const global word *left[ROWS], long stride,
                                 const PANEL_SPACE wordv *panel, long depth, Lookahead *ahead,
                                 wordv *totals, int *terms) {
    ROLLED for (long k = 0; k < depth; k += PRODUCT_RUN) {
        int count = LESSER(PRODUCT_RUN, depth - k);
        const global word *from[ROWS];
        EACH_ROW(r) from[r] = left[r] + k * stride;
        tile_accumulate(rows, vectors, sums, from, stride, panel + k * VECTORS, count, ahead);
        if (ends_run(terms, count)) tile_carry(rows, vectors, sums, totals);
    }
}

INLINE void clear_totals(int rows, wordv *totals) {
    for (int i = 0; i < rows * VECTORS; i++) totals[i] = 0;
}

// Complete the long sums of a stored tile.
INLINE void add_totals(int rows, wordv *kept, const wordv *totals) {
    for (int i = 0; i < rows * VECTORS; i++) kept[i] += totals[i];
}

// Multiply `count` rows of a matrix, whose sums start at zero or `resume` from `kept`, and end
// there. `kept` has room for whole tiles, and so has `totals`, which is null unless they are long.
INLINE void tile_multiply(int rows, int vectors, int count, Matrix matrix,
                          const PANEL_SPACE wordv *panel, long depth, Lookahead *ahead,
                          bool resume, wordv *kept, wordv *totals) {
    wordv sums[ROWS][VECTORS];
    const global word *left[ROWS];
    EACH_ROW(r) left[r] = from_element(matrix, min(r, count - 1), 0).start;
    if (resume) tile_load(rows, vectors, sums, kept);
    else tile_clear(rows, vectors, sums);
    if (totals) {
        int terms = resume ? PRODUCT_RUN : 0;
        if (!resume) clear_totals(rows, totals);
        tile_accumulate_runs(rows, vectors, sums, left, matrix.column_stride, panel, depth, ahead,
                             totals, &terms);
    } else {
        tile_accumulate(rows, vectors, sums, left, matrix.column_stride, panel, depth, ahead);
    }
    tile_store(rows, vectors, sums, kept);
}

// How many of the `remaining` rows the next tile takes.
INLINE int tile_rows(long remaining) {
    return remaining >= ROWS || !HAS_EDGE ? ROWS : LESSER(remaining, EDGE_ROWS);
}

// Multiply the first of `remaining` rows, as many as one tile takes, and return how many.
INLINE int multiply_some_rows(int vectors, long remaining, Matrix matrix,
                              const PANEL_SPACE wordv *panel, long depth, Lookahead *ahead,
                              bool resume, wordv *kept, wordv *totals) {
    int count = tile_rows(remaining);
    if (count == ROWS || !HAS_EDGE)
        tile_multiply(ROWS, vectors, ROWS, matrix, panel, depth, ahead, resume, kept, totals);
    else
        tile_multiply(EDGE_ROWS, vectors, count, matrix, panel, depth, ahead, resume, kept, totals);
    return count;
}
