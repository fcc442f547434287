"""A Stan program's statements read as draws, and the simulator that is derived from them."""
