"""The other implementations that benchmarks run beside."""
