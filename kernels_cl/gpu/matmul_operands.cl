// What product_tiled.cl multiplies for a MatMul.
#define ELEMENT_OF_A(batch, row, k) LOAD_A(A_AT(batch, row, k))
#define ELEMENT_OF_B(batch, k, column) LOAD_B(B_AT(batch, k, column))
