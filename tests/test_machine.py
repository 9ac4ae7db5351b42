import pytest

from somstream import machine

V1 = {
    "own": "4:memory:/pod/box\n1:cpu,cpuacct:/pod/box\n",
    "memory/pod/box/memory.limit_in_bytes": "9223372036854771712",
    "memory/pod/memory.limit_in_bytes": "1000",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/pod/box/cpu.cfs_quota_us": "250000",
    "cpu/pod/box/cpu.cfs_period_us": "100000",
}
V2 = {
    "own": "0::/pod/box\n",
    "pod/box/memory.max": "max",
    "pod/memory.max": "1000",
    "cpu.max": "max 100000",
    "pod/box/cpu.max": "250000 100000",
}


@pytest.mark.parametrize(("files", "cores", "memory"), [(V1, 3, 1000), (V2, 3, 1000), ({}, 64, None)])
def test_a_containers_limits_count_also_when_set_further_up(tmp_path, monkeypatch, files, cores, memory):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_cpu_quotas", machine._cpu_quotas.__wrapped__)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert (machine.usable_cores(), min(machine.memory_limits(), default=None)) == (cores, memory)
