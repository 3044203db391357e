"""The few operations that take all the time, each in C for the CPU, in Triton for a GPU, and in plain torch."""
