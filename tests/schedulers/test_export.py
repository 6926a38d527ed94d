import re
import shlex
import subprocess
from pathlib import Path

import yaml

from clusterkit.plans.load import load_plan
from tests.support.cli import DATA, commit, needs_data, sh, write_plan


@needs_data
def test_reading_the_volcano_sample_and_exporting_it_loses_nothing(ckit):
    sample = DATA / "kubernetes/oci-h100-job.yaml"
    Path("job.yaml").write_text(ckit("export", "--to", "volcano", "--plan", sample).out)
    assert load_plan("job.yaml").cases == load_plan(str(sample)).cases


def test_the_launcher_and_workers_run_with_volcanos_files_and_fail_when_a_case_does(labs, ckit):
    lab = labs.fresh(3, user="root")
    plan = write_plan(
        sh("image", '[ "$FROM_IMAGE" = yes ]', nodes=2),
        sh("fails", 'test "$X" != "a \'b\' $$"'.replace("$$", "\\$\\$"), env={"X": "a 'b' $$"}),
        extends="smoke",
        container="image",
    )
    job = yaml.safe_load(ckit("export", "--to", "volcano", "--plan", plan).out)
    assert job["spec"]["minAvailable"] == 3
    launcher, worker = (task["template"]["spec"]["containers"][0]["command"] for task in job["spec"]["tasks"])
    key = (lab.layout.folder / "id_ed25519").read_text()
    hosts = {f"trial-mpiworker-{index}.trial": lab.addresses[node] for index, node in enumerate(("node01", "node02"))}
    names = "".join(f"{ip} {name}\n" for name, ip in hosts.items())
    for node in lab.addresses:
        lab.on(node, f"""mkdir -p /root/.ssh /etc/volcano; cd /root/.ssh; umask 077; echo '{key}' >id_rsa
ssh-keygen -yf id_rsa >authorized_keys; echo 'StrictHostKeyChecking accept-new' >config
printf '{names}' >>/etc/hosts; printf %s '{chr(10).join(hosts)}' >/etc/volcano/mpiworker.host""")  # fmt: skip

    def as_kubernetes_runs(command):
        return shlex.join(command).replace("$$$$", "$$")

    for node in ("node01", "node02"):
        lab.serve(node, "worker", f"sleep 1; FROM_IMAGE=yes exec {as_kubernetes_runs(worker)}")
    Path("log").write_text(lab.on("node03", f"{as_kubernetes_runs(launcher)} 2>&1; echo launcher exited $?"))
    runs = ckit("explain", "log", "--json", status=2).json["runs"]
    assert [(run["status"], run["ranks"]) for run in runs] == [("pass", 4)] * 6 + [("pass", None), ("fail", None)]
    assert runs[-1]["source"] == "s/fails"
    assert Path("log").read_text().endswith("launcher exited 1")


def test_the_shell_script_does_not_take_exit_status_0_for_a_pass(ckit):
    plan = write_plan({"name": "it's silent", "binary": "true", "kind": "perf"}, sh("fine", "true"))
    script = ckit("export", "--to", "sh", "--plan", plan, "--hosts", "localhost").out
    done = subprocess.run(["sh"], input=script, capture_output=True, text=True)
    assert done.returncode == 1
    assert [run["status"] for run in ckit("explain", "-", "--json", stdin=done.stdout, status=2).json["runs"]] == [
        "fail",
        "pass",
    ]


def test_an_export_builds_again_only_when_its_source_has_moved(ckit):
    source = Path("source").resolve()
    source.mkdir()
    build = {"tool": {"source": f"file://{source}", "script": 'cp word "$OUT"; echo compiled'}}
    plan = write_plan({"name": "c", "binary": "cat", "args": "${build.tool}/word"}, build=build)
    script = ckit("export", "--to", "sh", "--plan", plan, "--hosts", "localhost").out

    def run():
        here = 'ssh() { shift; "$@"; }\n'
        return subprocess.run(["sh"], input=here + script, capture_output=True, text=True, check=True).stdout

    for word in ("first", "second"):
        (source / "word").write_text(f"{word}\n")
        commit(source)
        assert {"compiled", word} <= set(run().split())
    assert "compiled" not in run()


def test_a_batch_script_asks_for_the_gpus_that_its_cases_need(ckit):
    plan = write_plan({"binary": "all_reduce_perf", "args": "-g 2"}, gpu="nvidia", nodes=2, ranks_per_node=2)
    script = ckit("export", "--to", "sbatch", "--plan", plan, "--hosts", "slurm:main").out
    assert re.search(r"(?m)^#SBATCH --(gpus-per-node=|gres=gpu:)4$", script)
