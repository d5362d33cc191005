"""Compiles models with the compilers of GPUs that this machine does not have."""
