"""The Triton kernels, and the check of a GPU before they are used."""
