import pytest

from tests.rig.deployment import local
from tests.scheduler import fixtures
from tests.scheduler.fixtures import run, started  # noqa: F401


@pytest.fixture(scope="package")
def lake(s3_server):
    with fixtures.lake_on(s3_server) as made:
        yield made


@pytest.fixture(scope="package")
def deployment(lake, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    with local(folder, [fixtures.DAGS], [fixtures.PLUGINS], lake.settings | fixtures.note_settings(folder)) as made:
        lake.attach(made)
        yield made
