"""A SOM's operating states: how they are found in the monitor's past rows, and followed in a stream."""
