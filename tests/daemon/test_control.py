"""Control ops, backups, exports and moves."""

import somstream
from tests.daemon.streams import OPTIONS, batch, code_of, every_kind, trained, twin_of


def test_control_ops_survive_a_crash_and_are_safe_to_retry(start_daemon):
    daemon, twins, done, pruned = start_daemon(), {}, [], {}
    for kind in OPTIONS:
        twin = twins[kind] = twin_of(kind, trained(daemon, kind, kind, 8))
        pruned[kind], kept = twin.versions()[0].version, twin.publish()
        assert daemon.ask("publish", kind)["version"] == kept
        steps = {
            "pin": {"version": kept},
            "rollback": {"version": kept},
            "relabel": {"old": 0, "new": "zero"},
            "prune": {"before": kept},
            "configure": {"options": {"memory": 5000}},
        }
        for seed, (op, fields) in enumerate(steps.items(), 100):
            request = {"op": op, "model": kind, "token": op, **fields}
            done.append((request, daemon.ask(**request)))
            getattr(twin, op)(**fields.get("options", fields))
            daemon.ask("learn", kind, **batch(seed))
            twin.learn(**batch(seed))
    trained(daemon, "again", "som")
    done.append((drop := {"op": "drop", "model": "again", "token": "t"}, daemon.ask(**drop)))
    trained(daemon, "again", "lvq")
    daemon.kill()
    daemon.start()
    assert [daemon.request(**request) for request, _ in done] == [reply for _, reply in done]
    assert daemon.ask("describe", "again")["seen"] == 120
    for kind, twin in twins.items():
        assert daemon.ask("publish", kind)["version"] == twin.publish()
        listed = [info["version"] for info in daemon.ask("versions", kind)["versions"]]
        assert listed == [info.version for info in twin.versions()]
        assert daemon.ask("describe", kind)["pinned"] == twin.describe().pinned
        assert code_of(daemon.request(op="codebook", model=kind, version=pruned[kind])) == "unknown_version"


def test_a_rewind_lasts_and_is_safe_to_repeat(start_daemon):
    daemon = start_daemon()
    daemon.ask("create", "m", kind="som")
    rows = {"x": [[1.0], [2.0], [3.0]], "only_new": True}
    daemon.ask("learn", "m", time=[10, 20, 900], **rows)
    daemon.ask("rewind", "m", time=30, latest=900)
    daemon.kill()
    daemon.start()
    assert daemon.ask("learn", "m", time=[20, 30, 40], **rows)["skipped"] == 1
    daemon.ask("rewind", "m", time=30, latest=900)
    for time in (40, 50, float("nan"), float("-inf")):
        assert code_of(daemon.request(op="rewind", model="m", time=time, latest=40)) == "bad_request"
    assert daemon.ask("learn", "m", time=[20, 30, 40], **rows)["skipped"] == 3


def test_a_backup_restores_and_a_moved_model_loses_and_repeats_nothing(start_daemon, tmp_path):
    source = start_daemon()
    trained(source, "kept", "lvq")
    ask = {"op": "classify", "model": "kept", "x": batch(0)["x"]}
    older = source.ask("publish", "kept")["version"]
    answer = source.ask(**ask, version=older)
    with somstream.Client(source.endpoint) as client:
        client.backup(tmp_path / "somstream.db")
    source.ask("learn", "kept", **batch(9))
    newer = source.ask("publish", "kept")["version"]
    target = start_daemon(state=tmp_path)
    assert source.ask(**ask, version=older) == target.ask(**ask, version=older) == answer
    assert code_of(target.request(**ask, version=newer)) == "unknown_version"

    taught = {kind: trained(source, kind, kind) for kind in OPTIONS}
    with somstream.Client(source.endpoint) as here, somstream.Client(target.endpoint) as there:
        for kind in OPTIONS:
            here.model(kind).move_to(there)
    assert source.stop() == 0
    source.start()
    for kind, batches in taught.items():
        learn = {"op": "learn", "model": kind, "producer": "p"}
        in_flight = source.pipeline([{**learn, "seq": seq, **batch(seq)} for seq in (4, 5)])
        assert [code_of(reply) for reply in in_flight] == ["conflict", "conflict"]
        assert source.ask(**learn, seq=3, **batches[2])["duplicate"]
        assert target.ask(**learn, seq=3, **batches[2])["duplicate"]
        assert not target.ask(**learn, seq=4, **batch(4))["duplicate"]
        assert target.ask("publish", kind)["version"] == twin_of(kind, [*batches, batch(4)]).publish()


@every_kind
def test_reads_leave_the_saved_state_unchanged(daemon, kind):
    name = f"read-only-{kind}"
    trained(daemon, name, kind, 8)
    with somstream.Client(daemon.endpoint) as client:
        before = client.model(name).to_bytes(resume=True)
        reads = [
            {"op": op, "model": name, "x": batch(seed, None)["x"], "with": extras if seed % 2 else None}
            for seed in range(500)
            for op, extras in (("encode", ["second"]), ("classify", ["novelty"]))
        ]
        assert {code_of(reply) for reply in daemon.pipeline(reads)} == {"ok"}
        assert client.model(name).to_bytes(resume=True) == before
