"""`cp.async`, by which each thread copies 16 bytes to shared memory. It serves gathers, and loads without TMA."""
