"""A framewise classifier that is told how like the main speaker each frame sounds."""
