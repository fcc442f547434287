"""Filtering, pooling, reranking and narrating stored rows. `Results` is their public face."""
