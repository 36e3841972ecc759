"""Pretraining without labels: a student predicts what its own moving average hears."""
