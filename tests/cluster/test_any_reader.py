"""The tests of readers and of the web servers once more, with Celery's workers and the XCom backend."""

from tests.scheduler.test_readers import *  # noqa: F403
from tests.scheduler.test_web import *  # noqa: F403
