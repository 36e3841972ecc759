"""The trainer, which every task shares."""
