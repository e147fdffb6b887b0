import collections
import contextlib
import http.client
import threading


@contextlib.contextmanager
def steady_load(send, threads=3, pause=0.002):
    """Calls `send` until the block ends. Yields each answer's status, or its error."""
    outcomes, stop = collections.deque(), threading.Event()

    def loop():
        while not stop.wait(pause):
            try:
                outcomes.append(send().status)
            except (OSError, http.client.HTTPException) as error:
                outcomes.append(repr(error))

    workers = [threading.Thread(target=loop) for _ in range(threads)]
    for worker in workers:
        worker.start()
    try:
        yield outcomes
    finally:
        stop.set()
        for worker in workers:
            worker.join()
