"""The cache of compiled kernels."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from somstream.kernels import jit

# Each defines `limit` from the constant in a module of its own, which is named in place of {0}.
IMPORTS = {
    "name": "from somstream.kernels.sub.{0} import LIMIT as limit",
    "module": "from somstream.kernels.sub import {0}\nlimit = {0}.LIMIT",
    "plain": "import somstream.kernels.sub.{0} as other\nlimit = other.LIMIT",
    "relative": "from .sub.{0} import LIMIT as limit",
    "indented": "if True:\n    from somstream.kernels.sub.{0} import LIMIT as limit",
}
KERNEL = "from somstream.kernels.jit import kernel\n{}\n@kernel\ndef read():\n    return limit\n"
PROGRAM = """
import importlib, sys
for form in sys.argv[1:]:
    read = importlib.import_module(f"somstream.kernels.{form}").read
    print(read(), "cached" if read.stats.cache_hits else "compiled")
"""


@pytest.fixture
def answers_with(tmp_path):
    """Runs the kernels in a new process, with their constant set to a value."""
    kernels = tmp_path / "somstream" / "kernels"
    (kernels / "sub").mkdir(parents=True)
    (kernels.parent / "__init__.py").touch()
    shutil.copy(jit.__file__, kernels)
    for form, statement in IMPORTS.items():
        (kernels / f"{form}.py").write_text(KERNEL.format(statement.format(form)))

    def answers_with(limit):
        for form in IMPORTS:
            (kernels / "sub" / f"{form}.py").write_text(f"LIMIT = {limit}")
        command = [sys.executable, "-B", "-c", PROGRAM, *IMPORTS]
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, env=variables, cwd=tmp_path, text=True).splitlines()

    return answers_with


def test_a_kernel_is_cached_until_what_it_imports_changes(answers_with):
    assert answers_with(1) == ["1 compiled"] * len(IMPORTS)
    assert answers_with(1) == ["1 cached"] * len(IMPORTS)
    assert answers_with(2) == ["2 compiled"] * len(IMPORTS)


def test_a_damaged_cache_is_a_miss_and_is_repaired(answers_with, tmp_path):
    answers_with(1)
    empty, cut, zeroed, unreadable, homeless = (
        next(tmp_path.glob(f"cache/*/*/{form}/*")) for form in IMPORTS
    )
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:1000])
    with zeroed.open("r+b") as file:
        file.seek(zeroed.read_bytes().index(b"\x7fELF" if sys.platform == "linux" else b"read") + 64)
        file.write(bytes(256))
    unreadable.unlink()
    unreadable.mkdir()
    shutil.rmtree(homeless.parent)
    homeless.parent.touch()
    assert answers_with(1) == ["1 compiled"] * len(IMPORTS)
    assert answers_with(1) == ["1 cached"] * len(IMPORTS)


def test_only_caches_that_were_long_unused_are_deleted(answers_with, tmp_path):
    folder = tmp_path / "cache" / "kernels"
    for name, days in {"a" * 16: 40, "b" * 16: 20, "not ours": 40}.items():
        (folder / name / "module").mkdir(parents=True)
        os.utime(folder / name, (time.time() - days * 86400,) * 2)
    answers_with(1)
    assert [(folder / name).exists() for name in ("a" * 16, "b" * 16, "not ours")] == [False, True, True]
