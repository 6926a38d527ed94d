"""The options that hold for a whole chain, and which tasks take them."""

SHARED = {
    "plan": "A plan's name or path, a launch script, or an mpirun line.",
    "system": "Which of the plan's systems to use.",
    "hosts": "A range such as gpu[01-16], FILE, FILE:GROUP, @GROUP, LABEL=VALUE, localhost, lab, slurm:PART or k8s:NS.",
    "exclude": "Hosts to leave out: a range, a file, a group or LABEL=VALUE.",
    "ssh_config": "An ssh config file, as for ssh -F.",
    "image": "Use this image in place of the plan's.",
    "arch": "GPU targets, such as 80,90 or gfx950, in place of those detected.",
    "binary": "Run this one program, in place of a plan's cases.",
    "args": "The arguments of --binary.",
    "nodes": "How many hosts each case runs on, in place of the plan's (with --binary: all).",
    "ranks_per_node": "How many ranks a host runs, in place of the plan's (with --binary: one a GPU).",
    "env": "NAME=VALUE for the ranks, over the plan; or NAME, for its value here. May be repeated.",
    "ref": "BUILD=REF, in place of the plan's. Give it twice for one build to compare the two.",
    "resume": "Run what is left of this run.",
}
REPEATED = ("env", "ref")
SWITCHES = {
    "prompt_for_login_password": "Ask once for the hosts' login password.",
    "accept_new": "Trust host keys that are not known yet.",
    "no_container": "Use the bare hosts.",
    "container": "Work inside your one deployed container; --plan chooses among several.",
    "rehearse": "Run the plan's perf cases on the CPU benchmark.",
    "quick": "Build only the NCCL kernels that the plan's cases use.",
    "wait": "Wait for hosts that another run holds.",
    "detach": "Go on in the background; `runs --follow` shows the output.",
    "json": "Print one JSON document.",
    "dry": "Print what would be done, and change nothing.",
}
THRESHOLD_HELP = (
    "The least slowdown, in per cent, that counts as a regression (default 10). A small one needs --repeat."
)
EVERYWHERE = ("plan", "system", "hosts", "rehearse", "json", "dry")
ON_HOSTS = ("exclude", "ssh_config", "accept_new", "prompt_for_login_password", "image", "no_container")
OVERRIDES = ("nodes", "ranks_per_node", "env", "ref")
STAGE = (*ON_HOSTS, *OVERRIDES, "arch", "quick", "wait", "detach")
AD_HOC = (*ON_HOSTS, "container")


def flag_of(name: str) -> str:
    return name.replace("_", "-")
