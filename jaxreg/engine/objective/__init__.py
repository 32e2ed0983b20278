"""The objective of a batch of folds: its smooth part, its regularizer and its certificates."""
