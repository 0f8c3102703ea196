"""The `tw` dialect: its types, layouts and ops."""
