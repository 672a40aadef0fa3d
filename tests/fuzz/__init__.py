"""The differential fuzzer. `make fuzz` runs it at length, and `test_fuzz.py` runs a slice."""
