"""Transcription: notes with an onset, an end and a pitch between the semitones."""
