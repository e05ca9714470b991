"""Products of complex matrices and of quaternions, on the GEMM's kernels."""
