"""Jobs that have one peer each, and answers that the main benchmark cannot judge."""
