"""Front ends and augmentations. All of them run in JAX, on the device."""
