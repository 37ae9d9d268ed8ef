"""The harness beside its peers. `nox -s bench` runs these."""
