// A fragment of a product has HEIGHT rows, and each work-item holds one of its columns.
#ifndef HEIGHT
#define HEIGHT 8
#endif
#if HEIGHT == 1
#define COLUMN_OF(type) type
#define LOAD_COLUMN(from) *(from)
#else
#define COLUMN_OF(type) JOIN(type, HEIGHT)
#define LOAD_COLUMN(from) JOIN(vload, HEIGHT)(0, from)
#endif
