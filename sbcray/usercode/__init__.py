"""The user's own code, and the libraries that it relies on."""
