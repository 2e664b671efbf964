"""De-duplication with no tuning: `dedupe`, its choices, and its results."""
