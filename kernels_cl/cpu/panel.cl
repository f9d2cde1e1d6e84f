// Packing a piece of a strided matrix as a panel.

#include "cpu/microkernel.cl"

#if !INTEGERS

// panel[k * vectors] = the first `count` columns of row k, for k < depth. Other lanes are spare.
INLINE void pack_vector(PANEL_SPACE floatv *panel, int vectors, Matrix matrix, int depth,
                        int count) {
    int k = 0;
    if (matrix.row_stride == 1 && matrix.column_stride > 1) {
        for (; k + WIDTH <= depth; k += WIDTH) {
            floatv square[WIDTH];
            UNROLL for (int i = 0; i < WIDTH; i++)
                square[i] = i < count ? VECTOR(vload)(0, from_element(matrix, k, i).start) : 0.0f;
            transpose_square(square);
            UNROLL for (int i = 0; i < WIDTH; i++) panel[(k + i) * vectors] = square[i];
        }
    }
    ROLLED for (; k < depth; k++)
        panel[k * vectors] =
            load_lanes(from_element(matrix, k, 0).start, matrix.column_stride, count);
}

// The same for a whole panel, from a matrix that has `columns` columns left.
INLINE void pack_panel(PANEL_SPACE floatv *panel, Matrix matrix, int depth, long columns) {
    if (matrix.column_stride == 1 && columns >= PANEL_WIDTH) {
        ROLLED for (int k = 0; k < depth; k++)
            for (int v = 0; v < VECTORS; v++)
                panel[k * VECTORS + v] = VECTOR(vload)(v, from_element(matrix, k, 0).start);
        return;
    }
    ROLLED for (int v = 0; v < VECTORS; v++) {
        int count = LESSER(WIDTH, columns - v * WIDTH);
        if (count > 0)
            pack_vector(panel + v, VECTORS, from_element(matrix, 0, v * WIDTH), depth, count);
        else
            for (int k = 0; k < depth; k++) panel[k * VECTORS + v] = 0.0f;
    }
}

#endif
