"""The C kernels, and the weight formats and fused calls that only they have."""
