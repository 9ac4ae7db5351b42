"""The ops over HTTP and JSON."""
