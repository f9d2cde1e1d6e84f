"""What the writer needs beside each op's own form: the source file, older opsets, kernels."""
