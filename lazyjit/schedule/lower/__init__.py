"""Turn a fused group into kernels of the loop IR, once stage 3 has given it memory."""
