"""Arrays, launches, caches and result checks. Never imports MLIR."""
