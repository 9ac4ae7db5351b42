"""The learning rules of the SOM."""
