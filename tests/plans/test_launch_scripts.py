"""Launch scripts are read as bash would run them, or refused at a line."""

import json
import subprocess
from pathlib import Path, PurePath
from shlex import join

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusterkit.errors import InputError
from clusterkit.plans.load import load_plan
from clusterkit.plans.shell import ScriptError, commands, is_known
from tests.support.cli import DATA, needs_data


def cases_of(script):
    Path("job.sh").write_text(script)
    return load_plan("job.sh").cases


def test_pasted_lines_keep_all_but_our_launch_options(capsys):
    (case,) = cases_of(r"""#!/bin/bash
# it's the usual one
export N=4 NCCL_ALGO=Ring; NCCL_PROTO=LL
$ /opt/ompi/bin/mpirun -np $((N*2)) -H a:4,b:4 --mca plm_rsh_args "-p 2222" \ 
    --mca btl ^openib -x 'NCCL_IB_HCA==mlx5_0;1' -x N --map-by ppr:4:node \
    ./all_reduce_perf 2>&1 -b 8 | tee out.log
mpirun -np 2 --hostfile $NOT_SET -N 1 hostname > "$ALSO_NOT_SET"
""")
    assert (case.binary, case.args, case.nodes, case.ranks) == ("./all_reduce_perf", ["-b", "8"], 2, 8)
    assert case.env == {"NCCL_ALGO": "Ring", "NCCL_IB_HCA": "=mlx5_0;1", "N": "4"}
    assert case.mpi_args == ["--mca", "btl", "^openib"]
    notes = capsys.readouterr().err
    assert "replaces -H a:4,b:4, --mca plm_rsh_args -p 2222" in notes and "job.sh:7: this line runs no test" in notes


# Scripts of our own, in which `show` is the only program.
AS_BASH_RUNS_THEM = [
    'a=(x "y z"); a+=(w); show "${a[@]}" ${a[@]} "${a[*]}" ${#a[@]} "${a[1]}" "p${a[@]}s"; e=(); show "${e[@]}" ""',
    'show ${U:-a b} "${U:-a b}" ${U:+no} ${V:=3} $V "$V $V" ${V:+--v=$V} "${U-"q r"}"x',
    "p=/a/b.tar.gz; show ${p##*/} ${p%.*} ${p%%.*} ${p#/} ${p/a/c} ${p//a/c} ${p^^} ${#p}",
    "n=3; show $((n*2+1)) $(( (n+1)/3 )) $((2**n)) $(($n<<2)) $((-7/2)) $((n>2 && n<9)); ((n++)); let n+=2; show $n",
    "show {a,b}x{1..3} {08..10} {x} '{a,b}' a\\ b $'t\\tb' \"a\nb \\\" \\$ \\x\" 'it'\\''s' a#b -x=$(echo 1 2)",
    "for i in 1 2 3 4; do [ $i = 2 ] && continue; [ $i -gt 3 ] && break; show $i; done",
    "for ((i=1; i<=8; i*=2)); do show $i; done; for j in $(seq 2 2 6); do show $j; done",
    "i=0; while [ $i -lt 2 ]; do i=$((i+1)); show $i; done; until ((i==0)); do ((i--)); show $i; done",
    'f() { local v=$1; shift; show $v $# "$@"; return; show no; }; v=out; f a "b c" d; show $v $#',
    'x=ab; case $x in a) show 1;; "a*") show 2;; b|a*) show 3;; *) show 4;; esac; [[ $x == a* && $x != "a*" ]] && show 5',
    'if [ -z "$U" -a ! -n "" ]; then show 1; elif true; then show 2; else show 3; fi; [ a = b ] || show 4; test 1 -eq 1 && show 5',
    'x=1; (x=2; show $x); show $x; x=3 show $x; show $x; c="show  a"; $c b; eval "$c \'c d\'"; exit; show no',
    'n=$1; if [ -z "$n" ]; then n=8; fi; while [[ $# -gt 0 ]]; do shift; done; while getopts n: o; do n=0; done; show $n',
    'a=x; b=y; show $a$b $a/$b-$a "$a"/"$b" $a"-"$b ${a}_$b -x A="=$a" $a.$b:$a,$b \\\n  $a,\\\n$b ${a}\\ b',
]


@pytest.mark.parametrize("script", AS_BASH_RUNS_THEM)
def test_a_script_is_followed_as_bash_runs_it(script):
    printing = 'show() { for word; do printf "%s\\0" "$word"; done; printf "\\1"; }\n'
    printed = subprocess.run(["bash", "-c", printing + script], capture_output=True, text=True, env={}).stdout
    expected = [call.split("\0")[:-1] for call in printed.split("\1")[:-1]]
    assert [list(each.words[1:]) for each in commands(script, {}) if each.words[0] == "show"] == expected != []


RUN = "mpirun -np 2 all_reduce_perf"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("mpirun -np $(nproc) a_perf", r"1: cannot work out \$\(nproc\)"),
        (f"if grep -q x /y; then\n{RUN}\nfi", "2: cannot tell whether this line runs.*line 1"),
        (f"[ -e /x ] && export NCCL_IB_DISABLE=1\n{RUN}", r"2: .*\$NCCL_IB_DISABLE, which depends on line 1"),
        (f"f() {{ if [ -e /x ]; then n=1; return; fi; n=2; }}\nf\n{RUN} -g $n", r"3: .*\$n, which depends on line 1"),
        (f"while read size; do\n{RUN} -b $size\ndone <sizes", "2: cannot tell whether"),
        ("for test in /opt/*_perf; do\nmpirun -np 2 $test\ndone", "2: cannot tell whether"),
        (f"cat >job <<END\n{RUN}\nEND\nmpirun -np 1 b_perf", "1: cannot follow the launch"),
        (f"ssh head '{RUN}'", "1: cannot follow the launch"),
        ("#!/bin/sh\n$LAUNCH -np 2 all_reduce_perf", r"2: cannot work out \$LAUNCH"),
        ("mpirun -np 2 --novel value a_perf", "1: cannot tell whether 'value' is the program"),
        ("mpirun -np 16 --rankfile r a_perf", "1: cannot tell on how many nodes"),
        ("#SBATCH --nodes=2-4\nsrun a_perf", "1: '2-4' is not a number of nodes"),
        (f"echo 'a\n{RUN}", "1: .*not closed"),
        (f"while true; do ((i++)); done; {RUN}", "1: .*limit of 50,000 steps"),
        (f"while true; do\n{RUN}\ndone", "2: cannot tell whether this line runs, or how often"),
        (f"f() {{ f; }}; f; {RUN}", "1: .*nested too deeply"),
        (f"a=x; while true; do a=$a$a; done; {RUN}", "1: .*limit of 1 MB"),
    ],
)
def test_what_cannot_be_known_is_refused_at_its_line(script, message):
    with pytest.raises(InputError, match=f"^job.sh:{message}"):
        cases_of(script)


def test_guards_and_unknowns_that_no_case_needs_are_passed_over(capsys):
    (case,) = cases_of(f"""#!/bin/bash
set -euo pipefail
source /opt/site.sh
[ -x /opt/t ] || {{ echo missing; exit 1; }}
until ssh peer true; do sleep 1; done
export STAMP=$(date) PATH=/opt/t/bin:$PATH
cd /opt/t && out=$(timeout 60 {RUN} >log-$STAMP)
""")
    assert (case.env, case.cwd, case.binary_dirs) == ({}, "/opt/t", ["/opt/t/bin"])
    notes = capsys.readouterr().err
    assert "3: `source /opt/site.sh` is not read" in notes and "cannot work out STAMP" in notes


@pytest.mark.parametrize(
    ("job", "line", "shape"),
    [
        ("-N 4 --ntasks-per-node 8", "srun -N2", (2, 16)),
        ("-N 4 --ntasks-per-node 8", "srun -l --ntasks-per-node=1", (4, 4)),
        ("-N 4 -n 32", "srun --mpi pmix", (4, 32)),
        ("-N 4", "srun", (4, 4)),
        ("--ntasks-per-node=8", "srun", ("all", 8)),
        ("-N 4 --ntasks-per-node 8", "mpirun", (4, 32)),
        ("-N 4 --ntasks-per-node 8", "mpirun -np 16", (2, 16)),
        ("-N 2 --gres=gpu:h100:8", "mpirun -np $((SLURM_NNODES * SLURM_GPUS_ON_NODE))", (2, 16)),
        ("-N 2", "mpiexec -ppn 4 -genv A 1", (2, 8)),
    ],
)
def test_slurms_counts(job, line, shape):
    (case,) = cases_of(f"#!/bin/bash\n#SBATCH {job}  # why\n{line} a_perf")
    assert (case.nodes_as_written, case.ranks) == shape


def test_pyxis_gives_the_container_and_a_shell_before_the_test_is_looked_through():
    pyxis = "--container-image=docker://me@example.org#t/i:1 --container-mounts /a:/b --export=ALL,A=1"
    Path("job.sh").write_text(f"srun -N 2 {pyxis} bash -c 'export NCCL_ALGO=Tree; cd /w; ./a_perf -g 8'")
    plan = load_plan("job.sh")
    (case,) = plan.cases
    assert (case.image, plan.container.mounts, case.kind, case.cwd) == ("example.org/t/i:1", ["/a:/b"], "perf", "/w")
    assert case.env == {"A": "1", "NCCL_ALGO": "Tree"}


@given(st.lists(st.text(st.characters(exclude_categories=["Cs", "Cc", "Zs"]) | st.sampled_from(" \t"), max_size=8)))
def test_quoted_words_are_read_back(words):
    assert [list(each.words) for each in commands(join(["mpirun", *words]), {})] == [["mpirun", *words]]


PIECES = [*"\n\n ;'\"$\\(){}[]`=*#|&<", "a", "1", "${", "$((", "))", ":-", "..", "\n".join(AS_BASH_RUNS_THEM[5:7])]
PIECES += [" if ", "; then ", "; fi", "for a in ", "; do ", "; done", "case a in ", " esac", "export ", "[[ ", " ]]"]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_is_read_or_refused_at_a_line(script):
    try:
        assert all(word.encode() is not None for each in commands(script, {}) for word in each.words if is_known(word))
    except ScriptError as error:
        assert 1 <= error.line <= script.count("\n") + 2


@needs_data
def test_other_peoples_launch_files():
    for expectation in sorted((DATA / "launch-files").glob("*.expected.json")):
        expected = json.loads(expectation.read_text())
        (path,) = set(expectation.parent.glob(expectation.name.replace("expected.json", "*"))) - {expectation}
        if expected.get("refuse"):
            with pytest.raises(InputError, match=r":\d+: "):
                load_plan(str(path))
            continue
        read = [
            {"binary": PurePath(c.binary).name, "args": c.args, "env": c.env, "nodes": c.nodes, "ranks": c.ranks}
            for c in load_plan(str(path)).cases
        ]
        assert read == expected["cases"], path.name
