// A copy between layouts. The source is contiguous along a row and the result along a column, so
// a tile turns round in local memory, and both the reads and the writes coalesce.
#include "gpu/unroll.cl"

__attribute__((reqd_work_group_size(GROUP, 1, 1))) kernel void reorder_tiled(PARAMETERS) {
    local float tile[TILE_ROWS][TILE_COLUMNS + 1];  // the padding spreads a column over the banks
    const INDEX down = CEIL_DIV(ROWS, TILE_ROWS), across = CEIL_DIV(COLUMNS, TILE_COLUMNS);
    const INDEX id = get_group_id(0), batch = id / across / down;
    const INDEX top = id / across % down * TILE_ROWS, left = id % across * TILE_COLUMNS;

    for (int slot = get_local_id(0); slot < TILE_ROWS * TILE_COLUMNS; slot += GROUP) {
        const int row = slot / TILE_COLUMNS, column = slot % TILE_COLUMNS;
        if (top + row < ROWS && left + column < COLUMNS)
            tile[row][column] = LOAD_DATA(DATA_AT(batch, top + row, left + column));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int slot = get_local_id(0); slot < TILE_ROWS * TILE_COLUMNS; slot += GROUP) {
        const int row = slot % TILE_ROWS, column = slot / TILE_ROWS;
        if (top + row < ROWS && left + column < COLUMNS)
            STORE_RESULT(tile[row][column], batch, top + row, left + column);
    }
}
