"""A study: its stages, what it learns of its generator, and which stored fits still hold."""
