"""The bridge from an MQTT broker to a daemon, and back. It is a client of both.

`broker` receives messages, and `bridge` deals them out in rounds. For each `machine`, `payloads` decodes
them, `fields` and `times` judge them, `joining` makes samples of single readings, and `target` has the model
learn those. Only then are the messages acknowledged. `announcer` publishes what the models find.
"""
