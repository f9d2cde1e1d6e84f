kernel void iota(PARAMETERS) {
    const INDEX index = get_global_id(0);
    if (index < COUNT)
        STORE_Y(index, (Y_TYPE)index);
}
