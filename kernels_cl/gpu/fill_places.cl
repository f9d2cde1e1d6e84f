// The second half of a scatter. Each place of INNER elements takes the update that won it in
// claim_places.cl, or else keeps the data.
kernel void fill_places(PARAMETERS) {
    const INDEX at = get_global_id(0);
    if (at >= COUNT) return;
    const INDEX winner = LOAD_WINNERS(at / INNER);
    STORE_Y(at, winner ? LOAD_UPDATES((winner - 1) * INNER + at % INNER) : LOAD_X(at));
}
