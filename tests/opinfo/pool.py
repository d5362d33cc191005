"""Worker processes that may crash or hang. They are forked, to share PyTorch's slow imports."""

import faulthandler
import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

Result = dict[str, Any]
Work = Callable[[str, Callable[[Result], None]], Result]

# Export leaks memory, so a worker is replaced after this many jobs.
_JOBS_PER_WORKER = 150


def _serve(work: Work, pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()
    faulthandler.enable(2)
    try:
        while True:
            pipe.send((True, work(pipe.recv(), lambda partial: pipe.send((False, partial)))))
    except (EOFError, BrokenPipeError, KeyboardInterrupt):
        pass


class _Worker:
    def __init__(self, work: Work) -> None:
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(work, theirs, self.pipe), daemon=True)
        self.process.start()
        theirs.close()
        self.jobs = 0

    def begin(self, job: str) -> None:
        self.job = job
        self.jobs += 1
        self.partial: Result = {}
        self.heard = time.monotonic()
        self.pipe.send(job)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def _lost(self, why: str) -> Result:
        self.stop()
        failure = {"status": "crash", "sample": self.partial.pop("doing", ""), "why": why}
        return (
            {"samples": 0, "passed": 0} | self.partial | {"status": "crash", "failures": [failure]}
        )

    def poll(self, patience: float) -> Result | None:
        try:
            while self.pipe.poll():
                done, self.partial = self.pipe.recv()
                self.heard = time.monotonic()
                if done:
                    return self.partial
        except (EOFError, ConnectionResetError):
            self.process.join(patience)
            return self._lost(f"the process ended with status {self.process.exitcode}")
        if time.monotonic() - self.heard > patience:
            return self._lost(f"no progress for {patience:g} s")
        return None


def run_jobs(
    work: Work, jobs: Iterable[str], processes: int, patience: float
) -> Iterator[tuple[str, Result]]:
    """Yields each job with its result. `patience` is the seconds allowed between two reports."""
    queue = deque(jobs)
    busy: list[_Worker] = []
    try:
        while queue or busy:
            while queue and len(busy) < processes:
                busy.append(_Worker(work))
                busy[-1].begin(queue.popleft())
            wait([worker.pipe for worker in busy], timeout=min(patience, 1))
            for worker in list(busy):
                if (result := worker.poll(patience)) is None:
                    continue
                yield worker.job, result
                # A crash may have left the device lost.
                if queue and result["status"] != "crash" and worker.jobs < _JOBS_PER_WORKER:
                    worker.begin(queue.popleft())
                else:
                    worker.stop()
                    busy.remove(worker)
    finally:
        for worker in busy:
            worker.stop()
