"""Detection of recomputed results, and a Dask cluster on the loopback interface."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import acinus

CLUSTER_START_TIMEOUT_S = 120


def read_result_ids(study_directory):
    """Return the ID of each result of any kind, by slide name and analysis name."""
    if not (Path(study_directory) / "study.json").is_file():
        return {}
    study = acinus.open_study(study_directory)
    records = {**study.results, **study.nuclei_results, **study.marker_results}
    return {key: record.token for key, record in records.items()}


def list_recomputed_slides(study_directory, run_job, **options):
    """Call `run_job(**options)`, and return the sorted slide names of the new or replaced results."""
    previous_ids = read_result_ids(study_directory)
    run_job(**options)
    current_ids = read_result_ids(study_directory)
    return sorted(key[0] for key, result_id in current_ids.items() if previous_ids.get(key) != result_id)


def read_tables(study_directory):
    """Return the bytes of every CSV and Parquet file of a study, by relative path."""
    study_directory = Path(study_directory)
    paths = [*study_directory.rglob("*.csv"), *study_directory.rglob("*.parquet")]
    return {path.relative_to(study_directory): path.read_bytes() for path in paths}


@contextmanager
def start_dask_cluster(working_directory, worker_count):
    """Yield the scheduler file and the worker processes of a cluster that runs in `working_directory`."""
    import distributed

    scheduler_path = working_directory / "scheduler.json"
    common_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common_options += ["--scheduler-file", scheduler_path]
    commands = [["scheduler", "--port", "0"]]
    commands += [["worker", "--no-nanny", "--nthreads", "1"] for _ in range(worker_count)]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *command, *common_options],
            cwd=working_directory,
            stderr=subprocess.DEVNULL,
        )
        for command in commands
    ]
    try:
        with distributed.Client(
            scheduler_file=scheduler_path, timeout=CLUSTER_START_TIMEOUT_S, set_as_default=False
        ) as client:
            client.wait_for_workers(worker_count, timeout=CLUSTER_START_TIMEOUT_S)
        yield str(scheduler_path), processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()
