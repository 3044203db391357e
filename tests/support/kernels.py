"""What sets the C kernels apart."""

SUM_IN_WORDS = ("avx2", "avx512bw")  # they have no dot product of bytes, so int8 rounds its activations more coarsely
