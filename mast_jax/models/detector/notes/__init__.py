"""The SPP detector for notes: a grid of moments by semitones, with one box in each cell."""
