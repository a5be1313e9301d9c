import pytest

from tests.support.daemons import real


@pytest.fixture(scope="module")
def daemon(module_folder, models):
    with real(module_folder, models) as daemon:
        yield daemon
    assert "Traceback" not in daemon.log.read_text() and "ERROR" not in daemon.log.read_text()
