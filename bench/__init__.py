"""Benchmarks of jaxreg beside other libraries, at equal accuracy. Start at `python -m bench -h`."""
