"""The passes, one in each file. A pass is named after its file."""
