"""Turn a fused group into kernels of the loop IR."""
