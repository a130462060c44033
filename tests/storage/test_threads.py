"""A thread that waits for others must still run Python's signal handlers."""

import signal
import threading
import time
from contextlib import suppress

import pytest

from refpass.storage import threads, uploads


def for_a_result(work):
    threads.each(work, [1, 2], 1)


def after_an_error(work):
    with suppress(ValueError), threads.Pool(1) as pool:
        pool.submit(work)
        time.sleep(0.05)
        raise ValueError


def for_an_upload(work):
    def request(method, **_):
        if method == "upload_part":
            work()
        return {"UploadId": "id", "ETag": "tag"}

    with uploads.writer(None, request, lambda count: None, None) as write:
        write(bytes(21 * 2**20))


@pytest.mark.parametrize("wait", [for_a_result, after_an_error, for_an_upload])
def test_a_signal_that_another_thread_receives_is_handled_during_the_wait(wait):
    handled, in_time = threading.Event(), []

    def work(*_):
        time.sleep(0.3)  # by now the main thread waits
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        in_time.append(handled.wait(5))

    before = signal.signal(signal.SIGUSR1, lambda *_: handled.set())
    try:
        wait(work)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert set(in_time) == {True}
