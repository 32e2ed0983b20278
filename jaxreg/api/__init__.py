"""The functions that fit, evaluate and shard."""
