import subprocess
from pathlib import Path

from clusterkit.deploy import provision
from clusterkit.scripts import script
from tests.support.cli import write_files


def test_two_hosts_that_renew_a_shared_folder_do_not_empty_it_under_each_other():
    write_files({".stamp": "same earlier\n", ".ready.a": "", ".ready.b": ""}, "work")
    functions = script(
        Path(provision.__file__).with_suffix(".sh"), work="work", stamp="same", attempt="now", earlier=""
    )
    for host in "ab":
        steps = f"user_of() {{ :; }}; hostname={host}; ready=work/.ready.{host}; begin claim; touch work/upload.{host}"
        subprocess.run(["sh", "-c", f"{functions}\n{steps}"], check=True)
    assert sorted(path.name for path in Path("work").glob("upload.*")) == ["upload.a", "upload.b"]
