"""Analyses, passes and the pipelines that take `tw` IR to a cubin."""
