import pytest
from click.testing import CliRunner

import somstream
from somstream.cli import main


@pytest.fixture
def run(daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOMSTREAM_CONNECT", daemon.endpoint)

    def run(line, status=0, answer=None):
        result = CliRunner().invoke(main, line, input=answer, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def client(daemon):
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        yield client
