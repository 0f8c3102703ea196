"""Questions about a kernel that passes ask. Nothing here changes IR."""
