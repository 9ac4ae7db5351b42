"""Disks that fail, data that rots, and a second daemon."""

import re
import resource
import shutil

import pytest

from tests.daemon.streams import OPTIONS, batch, code_of, trained, twin_of
from tests.daemons import DidNotStart

needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")


def strace(trace, *options):
    return "strace", "-f", "--seccomp-bpf", "-y", "-s", "200", "-o", trace, *options


@needs_strace
def test_the_sync_comes_before_the_acknowledgement(start_daemon, tmp_path):
    daemon = start_daemon(prefix=strace(tmp_path / "trace", "-e", "trace=fsync,fdatasync,sendto,recvfrom"))
    trained(daemon, "m", "som", 1)
    daemon.ask("learn", "m", id="marker", **batch(2, None))
    daemon.stop()
    trace = (tmp_path / "trace").read_text()
    request, reply = (found.start() for found in re.finditer("marker", trace))
    assert re.search(r"sync\(\d+<[^>]*db-wal>(\) += 0|.*sync resumed>\) += 0)", trace[request:reply], re.S)


@needs_strace
def test_a_failed_sync_is_never_acknowledged_and_a_retry_learns_once(start_daemon, tmp_path):
    fault = "inject=fsync,fdatasync:error=EIO:when=14"  # Counted by thread; only the committer gets so far.
    daemon = start_daemon(prefix=strace(tmp_path / "trace", "-e", "trace=fsync,fdatasync", "-e", fault))
    daemon.ask("create", "m", kind="som", options=OPTIONS["som"])
    codes = []
    for seq in range(1, 20):
        learn = {"op": "learn", "model": "m", "producer": "p", "seq": seq, **batch(seq)}
        codes.append(code_of(daemon.request(**learn)))
        if codes[-1] != "ok":
            assert daemon.ask("describe", "m")["seen"] == 40 * (seq - 1)
            daemon.ask(**learn)
    assert [code for code in codes if code != "ok"] == ["outcome_unknown"]
    assert daemon.ask("publish", "m")["version"] == twin_of("som", map(batch, range(1, 20))).publish()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit, which only Linux has")
def test_a_full_disk_fails_writes_and_snapshots_and_harms_nothing(start_daemon):
    daemon = start_daemon()
    taught = {kind: trained(daemon, kind, kind) for kind in OPTIONS}
    allowed = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    full = (daemon.state / "somstream.db-wal").stat().st_size + 1000
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (full, allowed[1]))
    learns = [
        {"op": "learn", "model": kind, "producer": "p", "seq": seq, **batch(seq)}
        for kind in OPTIONS
        for seq in (4, 5, 6)
    ]
    assert {code_of(reply) for reply in daemon.pipeline(learns)} <= {"outcome_unknown", "out_of_order"}
    assert code_of(daemon.request(op="snapshot")) == "outcome_unknown"
    for kind in OPTIONS:
        assert daemon.ask("classify", kind, x=batch(0)["x"])["seen"] == 120
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, allowed)
    assert {code_of(reply) for reply in daemon.pipeline(learns)} == {"ok"}
    daemon.kill()
    daemon.start()
    for kind, batches in taught.items():
        twin = twin_of(kind, [*batches, *map(batch, (4, 5, 6))])
        assert daemon.ask("publish", kind)["version"] == twin.publish()


def test_a_flipped_byte_is_named_and_other_models_stay_usable(start_daemon):
    daemon = start_daemon()
    trained(daemon, "sound", "som")
    daemon.ask("create", "rotten", kind="som")
    daemon.ask("learn", "rotten", producer="needle", seq=1, **batch(1))
    daemon.stop()
    database = daemon.state / "somstream.db"
    database.write_bytes(database.read_bytes().replace(b"needle", b"needlf"))
    daemon.start()
    assert "the snapshot of model rotten failed its checksum" in daemon.log
    for request in ({"op": "encode", "x": [0]}, {"op": "learn", "x": [0]}, {"op": "create", "kind": "som"}):
        assert code_of(daemon.request(model="rotten", **request)) == "damaged"
    assert daemon.ask("learn", "sound", **batch(4))["seen"] == 160
    daemon.ask("drop", "rotten")
    trained(daemon, "rotten", "som")


def test_a_second_daemon_and_a_file_in_the_way_are_refused(daemon, start_daemon, tmp_path):
    with pytest.raises(DidNotStart, match="another daemon"):
        start_daemon(state=daemon.state)
    with pytest.raises(DidNotStart, match="in use"):
        start_daemon("--bind", daemon.endpoint)
    (tmp_path / "f").write_text("precious")
    with pytest.raises(DidNotStart, match="in the way"):
        start_daemon("--bind", f"ipc://{tmp_path}/f")
    assert (tmp_path / "f").read_text() == "precious"


def test_a_state_folder_with_other_uses_keeps_its_files_and_its_mode(start_daemon, tmp_path):
    (tmp_path / "transfers").mkdir()
    own = [tmp_path / "tally", tmp_path / "transfers" / "june.csv"]
    for path in own:
        path.write_text("mine")
    tmp_path.chmod(0o755)
    trained(start_daemon(state=tmp_path), "m", "som")
    assert [path.read_text() for path in own] == ["mine", "mine"]
    assert tmp_path.stat().st_mode & 0o777 == 0o755
    assert {path.stat().st_mode & 0o077 for path in tmp_path.glob("somstream.*")} == {0}
