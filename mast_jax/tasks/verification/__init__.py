"""Speaker verification: embeddings that lie close together when the voice is the same."""
