import pytest

from tests.airflow.install import PYTHONS
from tests.airflow.server import Airflow

collect_ignore = ["dags"]


@pytest.fixture(scope="session", params=list(PYTHONS), ids="airflow{}".format)
def airflow(request, tmp_path_factory):
    """pytest runs all of one version's tests, and stops it, before it starts the other."""
    with Airflow(request.param, tmp_path_factory.mktemp("airflow")).running() as running:
        yield running
