"""The one way to open a job. The library, the server and the benchmarks all use it."""
