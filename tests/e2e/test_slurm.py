"""What the manual says of Slurm, under a real one."""

import json
import tempfile
from pathlib import Path

from support import CUPATCH, cupatch, native_only, run
from support.running import init_program, traces_in
from support.slurm import TASKS, cluster
from support.traces import counts


def ranks_in(folder):
    report = json.loads(cupatch("report", folder, "--json").stdout)
    return sorted(each["rank"] for each in report["processes"])


def test_each_task_leaves_a_trace_of_its_rank(tmp_path):
    """One test, since the cluster takes seconds to start."""
    native_only("Slurm starts the program")
    app = tmp_path / "app"
    cupatch(init_program(), "-o", app, "--set", "TRACE=stored/%r.trace")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, cluster(Path(folder)) as env:

        def there(*words):
            return run(*words, env=env, cwd=tmp_path)

        there("srun", "--export=NONE", "-n", TASKS, app, 3)
        there(
            "salloc", "-n", TASKS, "sh", "-c", "CUPATCH_TRACE=job$SLURM_JOB_ID/%r.trace srun ./app"
        )
        there(CUPATCH, "run", "-o", "outside", "--", "srun", "-n", TASKS, init_program())
        there("srun", "-n", TASKS, CUPATCH, "run", "-o", "inside", "--", init_program())

    stored = traces_in(tmp_path / "stored")
    assert [(each.name, counts(each)["cuInit"]) for each in stored] == [
        (f"{rank}.trace", 3) for rank in range(TASKS)
    ]
    for name in ("stored", "job2", "outside", "inside"):
        assert ranks_in(tmp_path / name) == list(range(TASKS)), name
