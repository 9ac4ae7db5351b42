"""What is stored, and how. Each stored thing has a format number of its own, in `numbers`."""
