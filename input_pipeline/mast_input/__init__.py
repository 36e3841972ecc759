"""From files on disk to batches of waveforms. NumPy and grain only: nothing here imports JAX."""
