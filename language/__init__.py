"""The tile language: Python kernel source to `tw` IR."""
