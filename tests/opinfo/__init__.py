"""Takes PyTorch's OpInfo database through `pumice.compile`. Run `python -m tests.opinfo -h`."""
