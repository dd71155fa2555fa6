"""This module runs batches of work on a Dask cluster, or in this process."""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, TypeVar
from uuid import uuid4

from gate_runner.errors import GateRunnerError, quoted, require_extra, require_integer

Shared = TypeVar("Shared")
Batch = TypeVar("Batch")
Returned = TypeVar("Returned")

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 300
_MAX_WORKERS = 1_024


@dataclass(frozen=True)
class Workers:
    """Work runs on `count` local Dask workers, on the cluster at `scheduler`, or, with neither, in this process."""

    count: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.count is not None and self.scheduler is not None:
            raise GateRunnerError("choose --workers or --scheduler, not both")
        if self.count is not None:
            require_integer("workers", self.count, 1, _MAX_WORKERS)
        if not isinstance(self.scheduler, str | None):
            raise GateRunnerError(f"scheduler must be an address, not {quoted(self.scheduler)}")
        if self.is_cluster:
            require_extra("distributed", "cluster")

    @property
    def is_cluster(self) -> bool:
        return self.count is not None or self.scheduler is not None

    def map(
        self, work: Callable[[Shared, Batch], Returned], shared: Shared, batches: Iterable[Batch]
    ) -> Iterator[Returned]:
        """Yield `work(shared, batch)` for each of the `batches`, in order and once each.

        `shared`, such as a panel, is sent once to each worker, which keeps it between batches. A batch whose worker
        dies is run again, so `work` must be a module's function that is safe to repeat.
        """
        if not self.is_cluster:
            yield from (work(shared, batch) for batch in batches)
            return
        with self.client() as client, _sent_to_each_worker(client, shared) as name:
            waiting = [client.submit(_run, name, work, batch, pure=False) for batch in batches][::-1]
            while waiting:
                # Dropping a future frees its result, and tells the scheduler not to redo it if its worker dies later.
                outcome = waiting.pop().result()
                if isinstance(outcome, GateRunnerError):
                    raise outcome
                yield outcome

    @contextmanager
    def client(self) -> Iterator[Any]:
        """Yield a Dask client with at least one worker. The cluster's own failures become plain errors."""
        from distributed import Client, KilledWorker

        with ExitStack() as stack:
            address: Any = self.scheduler
            if self.count is not None:
                address = stack.enter_context(_local_cluster(self.count))
            try:
                client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
            except (OSError, ValueError):
                raise GateRunnerError(f"no Dask scheduler answers at {quoted(self.scheduler, 100)}") from None
            try:
                client.wait_for_workers(1, timeout=_WORKER_SECONDS)
            except TimeoutError:
                raise GateRunnerError(f"no worker joined the cluster in {_WORKER_SECONDS} seconds") from None
            try:
                yield client
            except KilledWorker:
                raise GateRunnerError("workers keep dying, perhaps for lack of memory: rerun to go on") from None
            except CancelledError:
                raise GateRunnerError("the scheduler was lost: rerun to go on") from None


def _local_cluster(count: int) -> Any:
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    try:
        return LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            # With no address, the scheduler would still open port 8787 to every interface.
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
            env={"POLARS_MAX_THREADS": str(max(1, CPU_COUNT // count))},
        )
    except RuntimeError:
        raise GateRunnerError(
            'the workers could not start. Each imports your script, so put its work under if __name__ == "__main__":'
        ) from None


@contextmanager
def _sent_to_each_worker(client: Any, shared: object) -> Iterator[str]:
    """Yield the name of a plugin that holds `shared`. Unlike scattered data, it reaches workers that join later."""
    from distributed import WorkerPlugin

    class Holder(WorkerPlugin):  # type: ignore[misc]
        def __init__(self, pickled: bytes) -> None:
            self.version = version("gate-runner")
            self.pickled = pickled
            self.opened: list[object] = []

    name = f"gate-runner-{uuid4().hex}"
    client.register_plugin(Holder(pickle.dumps(shared)), name=name)
    try:
        yield name
    finally:
        if client.status == "running":
            client.unregister_worker_plugin(name)


def _run(name: str, work: Callable[[Any, Any], object], batch: object) -> object:
    """Run one batch on a worker. A refusal is returned, so that Dask logs no traceback."""
    from distributed import get_worker

    holder = get_worker().plugins[name]
    if (own := version("gate-runner")) != holder.version:
        return GateRunnerError(f"a worker has Gate Runner {own}, not {holder.version}: give every worker the same")
    if not holder.opened:
        holder.opened.append(pickle.loads(holder.pickled))
    try:
        return work(holder.opened[0], batch)
    except GateRunnerError as error:
        return error
    except OSError as error:
        return GateRunnerError(f"on a worker: {error}")
