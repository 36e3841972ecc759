"""The Multi-scale Audio Spectrogram Transformer (Liu and Fang, 2023)."""
