// Packing a piece of a strided matrix as a panel.

#include "cpu/tile.cl"

// panel[k * vectors] = the `count` columns of row k, for k < depth. Other lanes are zero.
INLINE void pack_vector(PANEL_SPACE floatv *panel, int vectors, const global float *matrix, long depth_stride,
                        long column_stride, int depth, int count) {
    int k = 0;
    if (depth_stride == 1 && column_stride > 1) {
        for (; k + WIDTH <= depth; k += WIDTH) {
            floatv square[WIDTH];
            UNROLL for (int i = 0; i < WIDTH; i++)
                square[i] = i < count ? VECTOR(vload)(0, matrix + i * column_stride + k) : 0.0f;
            transpose_square(square);
            UNROLL for (int i = 0; i < WIDTH; i++) panel[(k + i) * vectors] = square[i];
        }
    }
    ROLLED for (; k < depth; k++)
        panel[k * vectors] = load_lanes(matrix + k * depth_stride, column_stride, count);
}

// The same for `columns` columns, of which a panel takes the first `vectors * WIDTH`.
INLINE void pack_panel(PANEL_SPACE floatv *panel, int vectors, const global float *matrix, long depth_stride,
                       long column_stride, int depth, long columns) {
    if (column_stride == 1 && columns >= vectors * WIDTH) {
        ROLLED for (int k = 0; k < depth; k++)
            for (int v = 0; v < vectors; v++)
                panel[k * vectors + v] = VECTOR(vload)(v, matrix + k * depth_stride);
        return;
    }
    ROLLED for (int v = 0; v < vectors; v++) {
        int count = LESSER(WIDTH, columns - v * WIDTH);
        if (count > 0)
            pack_vector(panel + v, vectors, matrix + v * WIDTH * column_stride, depth_stride,
                        column_stride, depth, count);
        else
            for (int k = 0; k < depth; k++) panel[k * vectors + v] = 0.0f;
    }
}
