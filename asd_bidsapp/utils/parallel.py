"""A thread pool with single-threaded BLAS, and a process pool that survives a worker's death.

One thread for each task scales better than multithreaded BLAS, and makes results independent of the
CPU count.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, wait
from typing import Any, Self, TypeVar

from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController, threadpool_limits

from asd_bidsapp.utils.filesystem import WRITE_LOCK

Task = TypeVar("Task")
Result = TypeVar("Result")


def map_in_threads(
    function: Callable[[Task], Result], tasks: Iterable[Task], worker_count: int
) -> Iterator[Result]:
    """Yield `function(task)` for each of `tasks`, in order. `tasks` is consumed lazily."""
    pool = Parallel(worker_count, backend="threading", return_as="generator", batch_size=1)
    with _get_blas_controller(len(sys.modules)).limit(limits=1):
        yield from pool(map(delayed(function), tasks))


@cache
def _get_blas_controller(module_count: int) -> ThreadpoolController:
    """Find the BLAS libraries. This is slow, so it is cached until `module_count` changes."""
    # Select BLAS only: restoring the OpenMP limit would undo the one that PyTorch sets lazily.
    return ThreadpoolController().select(user_api="blas")


TaskResult = TypeVar("TaskResult")


class ProcessPool:
    """Single-threaded worker processes that apply `function` to the submitted arguments.

    A killed worker loses only its current task, whereas `ProcessPoolExecutor` then fails every
    task, and can deadlock if SIGINT arrives while it holds a lock. So each worker is a plain
    process with a pipe. Workers exit at the end of the `with` block, or when the parent dies.

    Parameters
    ----------
    function : callable
        Takes one argument, and must not raise.
    worker_count : int
        The maximum number of processes. They are started on demand.
    start_method : str, optional
        A `multiprocessing` start method. With "fork", `function` need not be picklable.
    """

    def __init__(
        self, function: Callable[[Any], object], worker_count: int, start_method: str | None = None
    ) -> None:
        self._function, self._worker_count = function, worker_count
        self._context: Any = multiprocessing.get_context(start_method)
        self._stop_reader, self._stop_writer = self._context.Pipe(duplex=False)
        self._processes: list[multiprocessing.Process] = []
        self._queue: deque[tuple[Any, object]] = deque()
        self._idle_pipes: list[Connection] = []
        self._key_by_busy_pipe: dict[Any, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_writer.send(None)  # Also stops busy workers, after an exception.
        for process in self._processes:
            process.join()

    @property
    def has_pending_tasks(self) -> bool:
        """Whether `wait_for_result` has another result to return."""
        return bool(self._key_by_busy_pipe)

    def submit(self, key: object, argument: object) -> None:
        """Queue `function(argument)`, whose result `wait_for_result` returns with `key`."""
        self._queue.append((key, argument))
        self._dispatch_tasks()

    def wait_for_result(self, default: object) -> tuple[Any, Any]:
        """Return the key and result of the next task to end, or `default` if its worker died."""
        pipe: Any = wait(list(self._key_by_busy_pipe))[0]
        key, result = self._key_by_busy_pipe.pop(pipe), default
        with suppress(EOFError, OSError):
            result = pipe.recv()
            self._idle_pipes.append(pipe)
        self._dispatch_tasks()  # Before returning, so that no worker waits for the caller.
        return key, result

    def _dispatch_tasks(self) -> None:
        while self._queue and len(self._key_by_busy_pipe) < self._worker_count:
            key, argument = self._queue.popleft()
            # An idle pipe is readable only if its worker has died.
            self._idle_pipes = [pipe for pipe in self._idle_pipes if not pipe.poll()]
            pipe = self._idle_pipes.pop() if self._idle_pipes else self._start_worker()
            with suppress(ConnectionError):  # `wait_for_result` detects a worker that just died.
                pipe.send(argument)
            self._key_by_busy_pipe[pipe] = key

    def _start_worker(self) -> Connection:
        parent_pipe, worker_pipe = self._context.Pipe()
        process = self._context.Process(
            target=_run_worker, args=(self._function, worker_pipe, self._stop_reader)
        )
        process.start()
        self._processes.append(process)
        worker_pipe.close()  # So that the death of the worker closes the pipe.
        return parent_pipe


def _run_worker(
    function: Callable[[Any], object], pipe: Connection, stop_reader: Connection
) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # The parent process handles these.
        signal.signal(signal_number, signal.SIG_IGN)
    threadpool_limits(1)
    threading.Thread(target=_exit_with_parent, args=(stop_reader,), daemon=True).start()
    with suppress(EOFError, ConnectionError):  # The parent process was killed.
        while True:
            pipe.send(function(pipe.recv()))


def _exit_with_parent(stop_reader: Connection) -> None:
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel, stop_reader])
        with WRITE_LOCK:
            os._exit(1)


def run_forked(tasks: Sequence[Callable[[], TaskResult]], worker_count: int) -> list[TaskResult]:
    """Call `tasks` in forked processes, and return their results in order.

    This is for pure Python, such as plotting, which threads would serialise on the GIL. The tasks
    need not be picklable. A task that raises, or whose worker is killed, is repeated in this
    process. Outside Linux, where forking a process with threads is unsafe, all tasks run here.
    """

    def try_task(index: int) -> dict[int, TaskResult]:
        with suppress(Exception):
            return {index: tasks[index]()}
        return {}

    results: dict[int, TaskResult] = {}
    if min(worker_count, len(tasks)) > 1 and sys.platform == "linux":
        with ProcessPool(try_task, worker_count, "fork") as pool:
            for index in range(len(tasks)):
                pool.submit(index, index)
            while pool.has_pending_tasks:
                results |= pool.wait_for_result(default={})[1]
    return [results[index] if index in results else task() for index, task in enumerate(tasks)]
