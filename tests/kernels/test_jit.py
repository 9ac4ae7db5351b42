"""The cache of compiled kernels."""

import os
import shutil
import subprocess
import sys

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


def test_a_kernel_is_cached_until_what_it_imports_changes(tmp_path):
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

    assert answers_with(1) == ["1 compiled"] * len(IMPORTS)
    assert answers_with(1) == ["1 cached"] * len(IMPORTS)
    assert answers_with(2) == ["2 compiled"] * len(IMPORTS)
