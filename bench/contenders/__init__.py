"""The solvers. Each runs in a process of its own, which `bench.process` starts and drives.

A module has `prepare(problem, variant)`, which is not timed, and gives the function that is:
`solve(tolerance, path)`. A path of None is the whole job.
"""
