import os
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from clusterkit.errors import HostError, HostLost, InputError
from clusterkit.remote import fetch, files
from clusterkit.remote.host import Host
from clusterkit.remote.link import CommandLink, ProcessPipe
from clusterkit.remote.quoting import exports, quote
from clusterkit.remote.shell import TimedOut, _Stream
from tests.support.cli import require, wait_for


@pytest.fixture(params=["dash", "bash", "busybox"])
def host(request, tmp_path):
    require(Path("/usr/bin", request.param).exists() or Path("/bin", request.param).exists(), request.param)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sh").symlink_to(f"/bin/{request.param}")
    host = Host("here", CommandLink(["env", f"PATH={tmp_path}/bin:{os.environ['PATH']}"]))
    yield host
    host.close_shells()


def alive(pid):
    return Path(f"/proc/{pid}").exists() and ") Z " not in Path(f"/proc/{pid}/stat").read_text()


def test_streams_and_status_stay_apart_from_job_to_job(host):
    first, second = host.run("printf a; printf b >&2; cd /; exit 3"), host.run("pwd; cat")
    assert (first.status, first.stdout, first.stderr) == (3, "a", "b")
    assert (second.status, second.stdout) == (0, f"{os.getcwd()}\n")
    assert host.run("if (").status == 2


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.text(st.sampled_from("'\"\\$`\n\t !;*%€\x1e\rc0"), max_size=20))
def test_any_value_arrives_byte_for_byte(host, value):
    assert host.run(exports({"V": value}) + 'printf %s "$V"').stdout == value
    assert host.feed(f"printf %s {quote(value)}; cat", [b"!"]).stdout == f"{value}!"


@given(st.lists(st.sampled_from([b"a", b"\x1e", b"\x1em", b"\n", b"\x1emark beat\n"])), st.integers(1, 9))
def test_marks_are_found_in_any_chunking(pieces, size):
    data, kept = b"".join(pieces) + b"\x1emark 7\n", bytearray()
    stream = _Stream("mark", kept.extend)
    for start in range(0, len(data), size):
        stream.feed(data[start : start + size])
    assert (kept, stream.ending) == (b"".join(piece for piece in pieces if b"beat" not in piece), b"7")


STUBBORN = """(trap '' TERM; exec sleep 600) & echo $! >pids
timeout 600 sleep 600 & echo $! >>pids
setsid sleep 600 & echo $! >>pids; sleep 0.2
"""


def test_a_deadline_ends_all_that_a_job_started(host):
    with pytest.raises(TimedOut):
        host.run(STUBBORN + "wait", timeout=2, kill_leftovers=True)
    wait_for(lambda: not any(map(alive, Path("pids").read_text().split())), 2)
    assert host.run("echo next").stdout == "next\n"


def test_a_swept_job_leaves_nothing_when_it_ends(host):
    started = time.monotonic()
    assert host.run(STUBBORN, kill_leftovers=True).status == 0
    wait_for(lambda: not any(map(alive, Path("pids").read_text().split())), 2)
    assert time.monotonic() - started < 30


def test_a_swept_job_can_be_interrupted():
    host = Host("here", CommandLink())  # with GNU's env; busybox's cannot restore a signal
    ignored = host.run("grep SigIgn /proc/self/status", kill_leftovers=True).stdout.split()[1]
    host.close_shells()
    assert int(ignored, 16) & 0b110 == 0


def test_a_job_that_signals_its_whole_group_ends_with_that_status(host):
    assert host.run("sleep 600 & kill 0; sleep 600", timeout=20).status == 143
    assert host.run("echo next").stdout == "next\n"


def test_a_shell_that_is_killed_is_noticed_before_the_deadline(host):
    with pytest.raises(HostLost):
        host.run("kill -KILL 0", timeout=20)


def test_a_job_sees_none_of_the_leases_words(host):
    host.run(":", kill_leftovers=True)
    assert host.run('echo "$# $mark"; command -v finish || command -v sweep').stdout == "0 \n"


def test_a_job_that_is_cut_off_on_its_way_does_not_start(host, monkeypatch):
    host.connect()
    write = ProcessPipe.write
    monkeypatch.setattr(ProcessPipe, "write", lambda pipe, data: (write(pipe, data[:-4]), pipe.end_input()))
    with pytest.raises(HostLost):
        host.run("touch started")
    assert not Path("started").exists()


def test_nothing_is_written_outside_the_destination(host):
    script = """mkdir evil; cd evil; echo x >file; ln -s .. up; ln -s /tmp absolute; ln -s file fine
echo x >../escaped; /bin/tar -czPf - up absolute fine ../escaped"""
    assert fetch.fetch(host, script, Path("out/a"), "fetch") == ["up", "absolute", "../escaped"]
    assert sorted(path.name for path in Path("out").rglob("*")) == ["a", "fine"]


@pytest.mark.parametrize("packer", ["gzip", "zstd"])
def test_a_transfer_that_breaks_off_leaves_the_earlier_copy_whole(host, packer):
    Path("log").write_bytes(earlier := os.urandom(1 << 20))
    os.link("log", "twin")
    fetch.fetch(host, f"/bin/tar -cf - log twin | {packer}", Path("out"), "fetch")
    Path("log").write_bytes(os.urandom(1 << 20))
    with pytest.raises(HostError, match="could not fetch"):
        fetch.fetch(host, f"/bin/tar -cf - log | {packer} | head -c 700000", Path("out"), "fetch")
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == {"log": earlier, "twin": earlier}


def test_a_host_without_zstd_sends_gzip(host, tmp_path):
    for program in ("tar", "gzip", "stat", "sleep", "setsid"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    Path("log").write_text("kept")
    fetch.get(host.inside(["env", f"PATH={tmp_path}/bin"]), "log", Path("out"))
    assert Path("out/log").read_text() == "kept"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("logs/*.l?g", {"a b.log": "a", "[c].log": "c", "link.log": "a"}),
        ("logs/[c].log", {"[c].log": "c"}),
        ("logs/link.log", {"link.log": "a"}),
        ("linked", {"linked/d": "d"}),
        ("/proc/sys/kernel/ostype", {"ostype": "Linux\n"}),
        ("/sys/class/net/lo/type", {"type": "772\n"}),
    ],
)
def test_get_follows_what_is_named_and_reads_the_kernels_files_whole(host, source, expected):
    Path("logs/sub").mkdir(parents=True)
    for name, text in {"a b.log": "a", "[c].log": "c", "sub/d": "d"}.items():
        Path("logs", name).write_text(text)
    Path("logs/link.log").symlink_to(Path("logs/a b.log").absolute())
    Path("linked").symlink_to(Path("logs/sub").absolute())
    assert fetch.get(host, source, Path("out")) == []
    found = {str(path.relative_to("out")): path.read_text() for path in Path("out").rglob("*") if path.is_file()}
    assert found == expected


def test_put_writes_through_a_link_keeps_the_mode_and_spares_special_files(host):
    Path("new").write_text("new")
    Path("secret").touch(0o600)
    Path("link").symlink_to("secret")
    os.mkfifo("fifo")
    with files.packed_path(Path("new")) as archive:
        files.put(host, archive, "link", "new")
        with pytest.raises(HostError, match="fifo is a special file"):
            files.put(host, archive, "fifo", "new")
    with files.packed_path(Path("bin")) as archive, pytest.raises(HostError, match="secret is a file"):
        files.put(host, archive, "secret", "bin")
    assert (Path("link").is_symlink(), Path("fifo").is_fifo()) == (True, True)
    assert (Path("secret").read_text(), Path("secret").stat().st_mode & 0o777) == ("new", 0o600)
    with pytest.raises(InputError, match="fifo: not a file or folder"):
        files.packed_path(Path("fifo"))


def test_a_missing_file_is_an_error(host):
    with pytest.raises(HostError, match="could not read nothing"):
        fetch.get(host, "nothing", Path("out"))
