"""A batch on a Dask cluster. The workers must see the slides, the model and the output folder at the same paths."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from vicinity_desktop.errors import DeviceError, VicinityError
from vicinity_desktop.inference.batch import Batch, Outcome, segment_file, sharing_a_name, take_home
from vicinity_desktop.networks.card import STARTER, ModelFile
from vicinity_desktop.progress import UNWATCHED, Monitor

_CONNECT_SECONDS = 10


def _on_worker(batch: Batch, is_starter: bool, path: Path, shares_name: bool) -> Outcome:
    if is_starter:  # it lies wherever the worker's own Vicinity is installed
        batch = replace(batch, model=replace(batch.model, path=ModelFile.path_of(STARTER)))
    return segment_file(batch, path, shares_name)


def segment_on_cluster(
    address: str, batch: Batch, paths: Sequence[Path], monitor: Monitor = UNWATCHED
) -> Iterator[tuple[Path, Outcome]]:
    """In the order in which they finish. The scheduler gives a lost worker's slide to another."""
    try:
        import distributed
    except ImportError as error:
        raise DeviceError(
            "--scheduler needs Dask. Install Vicinity with its extra: 'vicinity-desktop[cluster]'."
        ) from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, KeyError) as error:
        raise DeviceError(
            f"{address}: no Dask scheduler answers there. Check the address, such as tcp://host:8786."
        ) from error
    is_starter = batch.model.path == ModelFile.path_of(STARTER)
    shared = replace(
        batch, folder=batch.folder.absolute(), model=replace(batch.model, path=batch.model.path.absolute())
    )
    with client:
        if not client.nthreads():
            monitor.notice(f"{address} has no workers yet. Waiting for one.")
        pending = {
            client.submit(_on_worker, shared, is_starter, path.absolute(), shares_name, pure=False): path
            for path, shares_name in zip(paths, sharing_a_name(paths), strict=True)
        }
        for done, future in enumerate(distributed.as_completed(list(pending), loop=client.loop), start=1):
            monitor.step("Segmenting on the cluster", done, len(paths))
            path = pending[future]
            try:
                outcome = future.result()
            except Exception as error:  # whatever a worker or the connection died of
                cause = f"{path}: the cluster did not finish it ({type(error).__name__}). See the workers' logs."
                outcome = Outcome(slide=path.name, status="failed", notes=[cause])
            if outcome.status != "failed":
                try:
                    take_home(batch, path, outcome)
                except VicinityError as error:
                    monitor.notice(f"The window will not have these proposals. {error}")
            yield path, outcome
