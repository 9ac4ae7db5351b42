"""The ways in. A transport decodes, authenticates and encodes, and leaves the rest to the dispatcher."""
