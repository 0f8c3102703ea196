"""Facts that every layer shares: errors, dtypes, targets and launch descriptions."""
