"""What the product relies on in its libraries, and some of their releases get wrong."""

import subprocess
import sys

FIRST_USE_ON_SEVERAL_THREADS = """
import sys, threading, msgspec

sys.setswitchinterval(1e-6)
for _ in range(1500):
    Inner = msgspec.defstruct("Inner", [("counts", list[int]), ("sizes", dict[str, float] | None)])
    Outer = msgspec.defstruct("Outer", [("parts", list[Inner]), ("names", list[str])])
    data, together = msgspec.msgpack.encode(Outer([Inner([1], None)], ["a"])), threading.Barrier(4)

    def decode():
        together.wait()
        assert msgspec.msgpack.decode(data, type=Outer).parts[0].counts == [1]

    threads = [threading.Thread(target=decode) for _ in range(together.parties)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""


def test_threads_may_be_the_first_to_decode_a_type_at_once():
    """A daemon's do, when it loads several models. A crash would end the tests, so it has its own process."""
    ended = subprocess.run([sys.executable, "-c", FIRST_USE_ON_SEVERAL_THREADS], capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")
