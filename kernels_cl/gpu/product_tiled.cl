// Batched GEMM. A work-group computes TILE_ROWS x TILE_COLUMNS results from slabs of A
// and B in local memory, and each item keeps ITEM_ROWS x ITEM_COLUMNS of them in registers.
// With too few tiles to fill the device, the depth is cut into SPLITS for sum_splits.cl to add
// (split-K).
#include "common/sums.cl"
#include "gpu/unroll.cl"

// The elements and the sums are floats, unless the operands' file says otherwise.
#ifndef MULTIPLY_ADD
#define SUM float
#define OVER_SLAB UNROLLED
#define MULTIPLY_ADD(sums, left, right) sums += (left) * (right)
#endif
#define SUM4 JOIN(SUM, 4)

#define ITEMS_ACROSS (TILE_COLUMNS / ITEM_COLUMNS)
#define ITEMS_DOWN (TILE_ROWS / ITEM_ROWS)
#define GROUP (ITEMS_ACROSS * ITEMS_DOWN)
#define QUADS (ITEM_COLUMNS / 4)
#define FOR_SUMS(row, quad)                            \
    UNROLLED for (int row = 0; row < ITEM_ROWS; row++) \
        UNROLLED for (int quad = 0; quad < QUADS; quad++)

// The slabs have the depth outermost. Four elements of padding spread a column over the banks.
#define A_PITCH (TILE_ROWS + 4)
#define B_PITCH (TILE_COLUMNS + 4)
#define A_LOADS (TILE_ROWS * SLAB / GROUP)
#define B_LOADS (TILE_COLUMNS * SLAB / GROUP)

// Which element of a slab an item's `load` is: neighbours follow the operand's contiguous axis.
#define SLOT(load) ((uint)get_local_id(0) + (load) * GROUP)
#define A_K(load) (int)(A_ALONG_DEPTH ? SLOT(load) % SLAB : SLOT(load) / TILE_ROWS)
#define A_ROW(load) (int)(A_ALONG_DEPTH ? SLOT(load) / SLAB : SLOT(load) % TILE_ROWS)
#define B_K(load) (int)(B_ALONG_DEPTH ? SLOT(load) % SLAB : SLOT(load) / TILE_COLUMNS)
#define B_COLUMN(load) (int)(B_ALONG_DEPTH ? SLOT(load) / SLAB : SLOT(load) % TILE_COLUMNS)

typedef struct {
    INDEX batch, split, row, column, start, end;
} Tile;

INLINE Tile this_tile(PARAMETERS) {
    const INDEX down = CEIL_DIV(ROWS, TILE_ROWS), across = CEIL_DIV(COLUMNS, TILE_COLUMNS);
    const INDEX id = get_group_id(0), split_depth = CEIL_DIV(DEPTH, SPLITS * SLAB) * SLAB;
    Tile tile;
    tile.row = id % down * TILE_ROWS;
    tile.column = id / down % across * TILE_COLUMNS;
    tile.split = id / down / across % SPLITS;
    tile.batch = id / down / across / SPLITS;
    tile.start = tile.split * split_depth;
    tile.end = min(tile.start + split_depth, DEPTH);
    return tile;
}

// Rows and columns past the edge repeat the last one, and their results are dropped.
INLINE void fetch(PARAMETERS, const Tile tile, const INDEX first, SUM *from_a, SUM *from_b) {
    UNROLLED for (int load = 0; load < A_LOADS; load++) {
        const INDEX k = first + A_K(load), row = min(tile.row + A_ROW(load), ROWS - 1);
        from_a[load] = k < tile.end ? ELEMENT_OF_A(tile.batch, row, k) : 0;
    }
    UNROLLED for (int load = 0; load < B_LOADS; load++) {
        const INDEX k = first + B_K(load), column = min(tile.column + B_COLUMN(load), COLUMNS - 1);
        from_b[load] = k < tile.end ? ELEMENT_OF_B(tile.batch, k, column) : 0;
    }
}

INLINE void multiply_slabs(SUM4 sums[ITEM_ROWS][QUADS], local const SUM4 *rows,
                           local const SUM4 *columns) {
    OVER_SLAB for (int k = 0; k < SLAB; k++)
        UNROLLED for (int row = 0; row < ITEM_ROWS; row += 4) {
            const SUM4 left = rows[k * (A_PITCH / 4) + row / 4];
            UNROLLED for (int quad = 0; quad < QUADS; quad++) {
                const SUM4 right = columns[k * (B_PITCH / 4) + quad * ITEMS_ACROSS];
                MULTIPLY_ADD(sums[row][quad], left.x, right);
                MULTIPLY_ADD(sums[row + 1][quad], left.y, right);
                MULTIPLY_ADD(sums[row + 2][quad], left.z, right);
                MULTIPLY_ADD(sums[row + 3][quad], left.w, right);
            }
        }
}

INLINE void store_sum(PARAMETERS, const Tile tile, const SUM sum, const INDEX row,
                      const INDEX column) {
    if (row >= ROWS || column >= COLUMNS) return;
#ifdef STORE_PARTIAL
    if (SPLITS > 1) {
        STORE_PARTIAL(((tile.split * BATCHES + tile.batch) * ROWS + row) * COLUMNS + column, sum);
        return;
    }
#endif
    STORE_RESULT(sum, tile.batch, row, column);
}

__attribute__((reqd_work_group_size(GROUP, 1, 1))) kernel void product_tiled(PARAMETERS) {
    local SUM4 a_slab[SLAB * A_PITCH / 4], b_slab[SLAB * B_PITCH / 4];
    local SUM *a_elements = (local SUM *)a_slab, *b_elements = (local SUM *)b_slab;
    const int across = get_local_id(0) % ITEMS_ACROSS, down = get_local_id(0) / ITEMS_ACROSS;
    const Tile tile = this_tile(ARGUMENTS);

    SUM4 sums[ITEM_ROWS][QUADS], totals[ITEM_ROWS][QUADS];
    int terms = 0;
    FOR_SUMS(row, quad) sums[row][quad] = totals[row][quad] = 0;

    SUM from_a[A_LOADS], from_b[B_LOADS];
    fetch(ARGUMENTS, tile, tile.start, from_a, from_b);
    ROLLED for (INDEX first = tile.start; first < tile.end; first += SLAB) {
        UNROLLED for (int load = 0; load < A_LOADS; load++)
            a_elements[A_K(load) * A_PITCH + A_ROW(load)] = from_a[load];
        UNROLLED for (int load = 0; load < B_LOADS; load++)
            b_elements[B_K(load) * B_PITCH + B_COLUMN(load)] = from_b[load];
        barrier(CLK_LOCAL_MEM_FENCE);
        // The next slabs travel from memory while these are multiplied.
        fetch(ARGUMENTS, tile, first + SLAB, from_a, from_b);
        if (tile.row + down * ITEM_ROWS < ROWS)
            multiply_slabs(sums, a_slab + down * (ITEM_ROWS / 4), b_slab + across);
        if (LONG_SUM && ends_run(&terms, SLAB))
            FOR_SUMS(row, quad) CARRY(SUM4, totals[row][quad], sums[row][quad]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (LONG_SUM) FOR_SUMS(row, quad) sums[row][quad] += totals[row][quad];

    // Each item hands over one row at a time through local memory, so that the stores coalesce
    // and the epilogue's code is there once, not once for each register.
    ROLLED for (int turn = 0; turn < ITEM_ROWS; turn++) {
        UNROLLED for (int quad = 0; quad < QUADS; quad++) {
            b_slab[down * (B_PITCH / 4) + quad * ITEMS_ACROSS + across] = sums[0][quad];
            UNROLLED for (int row = 1; row < ITEM_ROWS; row++)
                sums[row - 1][quad] = sums[row][quad];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        ROLLED for (int load = 0; load < ITEM_COLUMNS; load++) {
            const int line = SLOT(load) / TILE_COLUMNS, column = SLOT(load) % TILE_COLUMNS;
            store_sum(ARGUMENTS, tile, b_elements[line * B_PITCH + column],
                      tile.row + line * ITEM_ROWS + turn, tile.column + column);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
