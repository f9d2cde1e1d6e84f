// From the KEPT least keys of each row to the results of TopK, or else of ArgMax or ArgMin.
#include "gpu/keys.cl"

kernel void take_best(PARAMETERS) {
    const INDEX item = get_global_id(0), row = item / KEPT, place = item % KEPT;
    if (row >= ROWS) return;
    const Key key = READ_KEY(sorted, row * ROW_PITCH + place);
    const INDEX index = LAST_WINS ? ~INDEX_OF(key) : INDEX_OF(key);
#ifdef ORDER_AT
    order[ORDER_AT(row, place)] = index;
    STORE_RESULT(LOAD_DATA(DATA_AT(row, index)), row, place);
#else
    STORE_RESULT(index, row);
#endif
}
