"""Networks, as Flax modules with typed fields."""
