"""Choose among fits by their errors on held-out rows."""
