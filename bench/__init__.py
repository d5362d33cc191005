"""Times Pumice beside its peers: `python -m bench --help`."""
