// All time steps of a recurrent layer: plain (GATES is 1), GRU (3) or LSTM (4).
//
// A task takes one direction and up to MOST_ROWS rows of the batch. Its states stay in private
// memory and its weights in the core's cache, and no task waits for another between steps.
//
// `projected` is the input times its weights: (TIME, BATCH, DIRECTIONS, COLUMNS).
// `recurrence` is (DIRECTIONS, HIDDEN, COLUMNS), and `bias` is (DIRECTIONS, 2, COLUMNS).

#include "cpu/functions.cl"

#define COLUMNS (GATES * HIDDEN)
#define VECTORS CEIL_DIVIDE(HIDDEN, WIDTH)
#define DEPTH_STEP 8  // rows of weights for each load and store of a sum

#define EACH_ROW ROLLED for (int row = 0; row < rows; row++)
#define EACH_VECTOR ROLLED for (int v = 0; v < VECTORS; v++)
#define STATE_AT ((direction * BATCH + first_row + row) * HIDDEN)

INLINE floatv load_part(const global float *source, int v) {
    return load_lanes(source + v * WIDTH, 1, LANES(v * WIDTH, HIDDEN));
}

INLINE void store_part(floatv value, global float *target, int v) {
    store_lanes(value, target + v * WIDTH, 1, LANES(v * WIDTH, HIDDEN));
}

INLINE floatv gate(floatv x) { return 1.0f / sigmoid_divisor(x); }

// Add `depth` elements of each state, from `k` on, times their rows of weights to the sums.
INLINE void add_some_products(floatv sums[][GATES][VECTORS], floatv states[][VECTORS], int rows,
                              const global float *weights, int first_gate, int end_gate, int k,
                              int depth) {
    ROLLED for (int g = first_gate; g < end_gate; g++) EACH_VECTOR {
        floatv column[DEPTH_STEP];
        UNROLL for (int i = 0; i < DEPTH_STEP; i++)
            if (i < depth) column[i] = load_part(weights + (k + i) * COLUMNS + g * HIDDEN, v);
        EACH_ROW {
            const float *state = (const float *)states[row] + k;
            floatv sum = sums[row][g][v];
            UNROLL for (int i = 0; i < DEPTH_STEP; i++)
                if (i < depth) sum = fma(column[i], (floatv)(state[i]), sum);
            sums[row][g][v] = sum;
        }
    }
}

INLINE void add_products(floatv sums[][GATES][VECTORS], floatv states[][VECTORS], int rows,
                         const global float *weights, int first_gate, int end_gate) {
    int k = 0;
    ROLLED for (; k + DEPTH_STEP <= HIDDEN; k += DEPTH_STEP)
        add_some_products(sums, states, rows, weights, first_gate, end_gate, k, DEPTH_STEP);
    if (HIDDEN % DEPTH_STEP)
        add_some_products(sums, states, rows, weights, first_gate, end_gate, k,
                          HIDDEN % DEPTH_STEP);
}

kernel TASK void recurrent(PARAMETERS) {
    const long direction = get_global_id(0) % DIRECTIONS, block = get_global_id(0) / DIRECTIONS;
    const long first_row = SHARE_START(BATCH, block, BLOCKS);
    const int rows = SHARE_START(BATCH, block + 1, BLOCKS) - first_row;
    const global float *weights = recurrence + direction * HIDDEN * COLUMNS;
    const global float *biases = bias + direction * 2 * COLUMNS;
    floatv hidden[MOST_ROWS][VECTORS], sums[MOST_ROWS][GATES][VECTORS];
    floatv cell[MOST_ROWS][VECTORS];  // a GRU keeps its state times the reset gate here

    EACH_ROW EACH_VECTOR {
        hidden[row][v] = cell[row][v] = 0.0f;
#if HAS_HIDDEN
        hidden[row][v] = load_part(first_hidden + STATE_AT, v);
#endif
#if HAS_CELL
        cell[row][v] = load_part(first_cell + STATE_AT, v);
#endif
    }

    ROLLED for (long step = 0; step < TIME; step++) {
        const long t = REVERSE || direction ? TIME - 1 - step : step;
#define INPUTS (projected + ((t * BATCH + first_row + row) * DIRECTIONS + direction) * COLUMNS)
#define FROM_INPUT(g) (load_part(INPUTS + g * HIDDEN, v) + load_part(biases + g * HIDDEN, v))
#define TOTAL(g) (FROM_INPUT(g) + sums[row][g][v])

        EACH_ROW ROLLED for (int g = 0; g < GATES; g++) EACH_VECTOR
            sums[row][g][v] = load_part(biases + COLUMNS + g * HIDDEN, v);
#if GATES == 3 && !LINEAR_BEFORE_RESET
        add_products(sums, hidden, rows, weights, 0, 2);
        EACH_ROW EACH_VECTOR cell[row][v] = gate(TOTAL(1)) * hidden[row][v];
        add_products(sums, cell, rows, weights, 2, 3);
#else
        add_products(sums, hidden, rows, weights, 0, GATES);
#endif
        EACH_ROW EACH_VECTOR {
            global float *target = y + t * DIRECTIONS * BATCH * HIDDEN + STATE_AT;
#if HAS_LENGTHS
            if (t >= LOAD_LENGTHS(first_row + row)) {
                store_part((floatv)(0.0f), target, v);
                continue;
            }
#endif
#if GATES == 4
            cell[row][v] = gate(TOTAL(2)) * cell[row][v] + gate(TOTAL(0)) * vector_tanh(TOTAL(3));
            hidden[row][v] = gate(TOTAL(1)) * vector_tanh(cell[row][v]);
#elif GATES == 3
            const floatv update = gate(TOTAL(0));
            const floatv reset = LINEAR_BEFORE_RESET ? gate(TOTAL(1)) : (floatv)(1.0f);
            const floatv candidate = vector_tanh(FROM_INPUT(2) + reset * sums[row][2][v]);
            hidden[row][v] = (1.0f - update) * candidate + update * hidden[row][v];
#else
            hidden[row][v] = vector_tanh(TOTAL(0));
#endif
            store_part(hidden[row][v], target, v);
        }
    }

    EACH_ROW EACH_VECTOR {
        store_part(hidden[row][v], last_hidden + STATE_AT, v);
#if GATES == 4
        store_part(cell[row][v], last_cell + STATE_AT, v);
#endif
    }
}
