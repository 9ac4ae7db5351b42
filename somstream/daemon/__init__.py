"""The daemon: sockets, scheduling, keys and durability. It does not know what kind a model is.

A write goes `dispatcher` -> `lane` (learn) -> `committer` (sync) -> `outlet` (reply). A read of a version is
answered from the lane's last committed `View`, and waits for neither.
"""
