"""Times pintpot beside its peers. Run `python -m bench --help`."""
