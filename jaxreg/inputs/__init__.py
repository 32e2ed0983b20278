"""All checking and conversion of what users pass in. Traced values are checked by shape alone."""
