"""Hardware, processes, compilation and fast kernels."""
