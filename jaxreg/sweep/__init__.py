"""The one driver: from a checked call, through batches of paths, to fits."""
