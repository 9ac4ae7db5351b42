"""From a file to a report, with no daemon."""
