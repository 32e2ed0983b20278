"""How a fit responds to each of its rows: for leave-one-out and for degrees of freedom."""
