// Vectors of the device's own width, shared by every kernel of the cpu family.
//
// A work-item here is a whole task for one core (the local size is 1), written with explicit
// vectors of WIDTH lanes.

#include "common/sums.cl"

#define VECTOR(name) JOIN(name, WIDTH)
#define floatv VECTOR(float)
#define intv VECTOR(int)

#if WIDTH == 16
#define LANE_NUMBERS (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#elif WIDTH == 8
#define LANE_NUMBERS (int8)(0, 1, 2, 3, 4, 5, 6, 7)
#else
#define LANE_NUMBERS (int4)(0, 1, 2, 3)
#endif

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// The hint tells Intel's compiler that the kernel is vectorised already.
#define TASK __attribute__((vec_type_hint(floatv), reqd_work_group_size(1, 1, 1)))

// OpenCL's own prefetch() compiles to nothing on the CPU runtimes.
#if defined(__clang__) && CAN_PREFETCH
#define PREFETCH(address) __builtin_prefetch((address), 0, 2)
#else
#define PREFETCH(address)
#endif

#define CEIL_DIVIDE(a, b) (((a) + (b) - 1) / (b))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

// Where part `part` starts when `total` things are dealt evenly into `parts`.
#define SHARE_START(total, part, parts) ((long)((ulong)(total) * (part) / (parts)))

// Loop over this work-item's even share of `total` things.
#define EACH_OF_SHARE(index, total)                                                       \
    ROLLED for (long index = SHARE_START(total, get_global_id(0), get_global_size(0)),    \
                share_end = SHARE_START(total, get_global_id(0) + 1, get_global_size(0)); \
                index < share_end; index++)

// The lanes in use in the vector at `start` of `total` elements: a constant if none is partial.
#define LANES(start, total) ((total) % WIDTH == 0 ? WIDTH : (int)LESSER(WIDTH, (total) - (start)))

// Run `statement` for each vector of `total` elements, with `start` and `lanes` defined.
#define EACH_VECTOR_OF(total, statement)                                        \
    do {                                                                        \
        long start = 0;                                                         \
        for (const int lanes = WIDTH; start + WIDTH <= (total); start += WIDTH) \
            statement;                                                          \
        const int lanes = (total) % WIDTH;                                      \
        if (lanes) statement;                                                   \
    } while (0)

// Set `sum` to that of `term` over the vectors of `total` elements, in every lane.
#define SUM_OVER_VECTORS(sum, total, term)                                                    \
    do {                                                                                      \
        floatv part = sum = 0.0f;                                                             \
        EACH_VECTOR_OF(total, ADD_TO_ROW_SUM(floatv, sum, part, (ulong)start / WIDTH, term)); \
        sum += part;                                                                          \
        ACROSS_LANES(add, sum);                                                               \
    } while (0)

// As EACH_VECTOR_OF, for a statement that may see an element twice. The last vector steps back to
// end at the last element, so only a `total` under WIDTH leaves lanes unused.
#define EACH_WHOLE_VECTOR_OF(total, statement)                                     \
    for (long next = 0; next < (total); next += WIDTH) {                           \
        const int lanes = LESSER(WIDTH, total);                                    \
        const long start = (total) % WIDTH ? LESSER(next, (total) - lanes) : next; \
        statement;                                                                 \
    }

// Compilers turn these guarded loops into one masked load or store where the device has them.
#define EACH_LANE(lane, count)                                                     \
    _Pragma("clang loop unroll(disable)") for (int lane = 0; lane < WIDTH; lane++) \
        if (lane < (count))

// `count` elements `stride` apart; the other lanes are zero.
INLINE floatv load_lanes(const global float *source, long stride, int count) {
    if (stride == 0) return (floatv)(source[0]);
    if (stride == 1 && count == WIDTH) return VECTOR(vload)(0, source);
    float lanes[WIDTH];
    VECTOR(vstore)((floatv)(0.0f), 0, lanes);
    EACH_LANE(lane, count) lanes[lane] = source[lane * stride];
    return VECTOR(vload)(0, lanes);
}

INLINE void store_lanes(floatv value, global float *target, long stride, int count) {
    if (stride == 1 && count == WIDTH) {
        VECTOR(vstore)(value, 0, target);
        return;
    }
    float lanes[WIDTH];
    VECTOR(vstore)(value, 0, lanes);
    EACH_LANE(lane, count) target[lane * stride] = lanes[lane];
}

// `value` with the lanes from `count` on replaced by `filler`.
INLINE floatv keep_lanes(floatv value, int count, float filler) {
    return LANE_NUMBERS < count ? value : (floatv)(filler);
}

// Unlike fmax and fmin, these pass NaN on, as NumPy does.
INLINE floatv maximum(floatv a, floatv b) { return (a > b) | (a != a) ? a : b; }
INLINE floatv minimum(floatv a, floatv b) { return (a < b) | (a != a) ? a : b; }
INLINE floatv add(floatv a, floatv b) { return a + b; }

// Combine all lanes of the variable `value`, leaving the result in each of them.
#define ACROSS_LANES(combine, value)                           \
    UNROLL for (int span = 1; span < WIDTH; span *= 2) value = \
        combine((floatv)(value.even, value.even), (floatv)(value.odd, value.odd))

// Transpose a square of WIDTH vectors in registers.
INLINE void transpose_square(floatv square[WIDTH]) {
    UNROLL for (int span = 1; span < WIDTH; span *= 2) {
        floatv dealt[WIDTH];
        UNROLL for (int i = 0; i < WIDTH / 2; i++) {
            dealt[i] = (floatv)(square[2 * i].even, square[2 * i + 1].even);
            dealt[i + WIDTH / 2] = (floatv)(square[2 * i].odd, square[2 * i + 1].odd);
        }
        UNROLL for (int i = 0; i < WIDTH; i++) square[i] = dealt[i];
    }
}

// Vector `part` of those that `count` vectors make when their lanes are interleaved.
INLINE floatv interleaved(const floatv *vectors, int count, int part) {
    const intv places = LANE_NUMBERS + part * WIDTH;
    floatv result = 0.0f;
    UNROLL for (int i = 0; i < count; i++)
        result =
            places % count == i ? shuffle(vectors[i], VECTOR(as_uint)(places / count)) : result;
    return result;
}
