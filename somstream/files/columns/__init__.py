"""What plant data needs before it is learned, whether it comes from a table or from messages.

`clock` reads times, `placeholders` finds numbers that mean missing, `rates` turns counters into rates, and
`joiner` makes samples of single readings.
"""
