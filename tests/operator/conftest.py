import pytest

from tests.operator.apiserver import ApiServer


@pytest.fixture(scope="package")
def api(tmp_path_factory):
    server = ApiServer(tmp_path_factory.mktemp("apiserver"))
    yield server
    server.close()
