"""The few operations that take all the time, each in C for the CPU and in plain torch as the reference."""
