"""Running a trained model over recordings of any length."""
