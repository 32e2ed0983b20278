"""The contenders. Each runs in a process of its own, which `bench.process` starts and drives."""
