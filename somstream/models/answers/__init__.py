"""What a frozen version answers. Nothing here learns or changes, so any thread may use it."""
