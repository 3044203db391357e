"""Audio in NumPy: resampling, files and codecs. Nothing here imports torch."""
