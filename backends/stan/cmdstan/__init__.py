"""Compiling a program with CmdStan, and running it."""
