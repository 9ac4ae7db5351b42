"""The numbers that tell one somstream from another."""

RELEASE = "0.1.0"
PROTOCOL = 1
