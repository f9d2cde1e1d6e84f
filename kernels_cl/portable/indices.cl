// Where `index` points on an axis of `extent`, counting from the end if it is negative.
// One that is out of range raises the fault and gives -1, which no kernel may then follow.
INLINE INDEX checked_index(PARAMETERS, INDICES_TYPE index, INDEX extent) {
    const long place = index < 0 ? (long)index + extent : (long)index;
    if (place >= 0 && place < extent)
        return place;
    RAISE_FAULT();
    return -1;
}
