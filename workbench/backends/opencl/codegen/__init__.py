"""From strided views and elementwise ops to OpenCL C: types, indexing, epilogues, assembly."""
