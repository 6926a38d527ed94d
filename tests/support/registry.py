"""A real registry and an apt source, on the controller's end of the lab's link."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from functools import cache

from tests.support.cli import TOOLS, require, wait_for

IMAGES = TOOLS / "images"
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
ENVIRONMENTS = {
    "cuda": [PATH.replace("=", "=/usr/local/cuda/bin:")],
    # The second is in AWS's image, and Open MPI refuses it beside btl_tcp_if_include.
    "vendor": [PATH, "OMPI_MCA_btl_tcp_if_exclude=lo,docker0,veth_def_agent"],
    "rocm": [PATH],
    "tiny": [PATH],
}
# Nodes find this registry under Docker Hub's name, as they would a site's mirror.
MIRROR = '[[registry]]\nprefix = "docker.io"\nlocation = "controller:5000"\ninsecure = true\n'
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Registry:
    def __init__(self, address, log):
        require(shutil.which("docker-registry") and (IMAGES / "made-from").exists(), "the tests' images")
        self._url = f"http://{address}:5000"
        config = log.with_suffix(".yml")
        storage = {"filesystem": {"rootdirectory": str(IMAGES / "registry")}}
        config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": f"{address}:5000"}}))
        commands = (
            ["docker-registry", "serve", config],
            [sys.executable, "-m", "http.server", "8080", "--bind", address, "--directory", IMAGES / "apt"],
        )
        with log.open("w") as file:
            self._servers = [subprocess.Popen(argv, stdout=file, stderr=file) for argv in commands]
        wait_for(lambda: self._has("/v2/"), what="the registry")

    def stop(self):
        for server in self._servers:
            server.terminate()
            server.wait()

    def image(self, name, tag="latest", env=(), gzipped=None):
        """Serve one of the images, with more variables, and give its short name. `gzipped` is its layer, packed."""
        repository, plain = f"/v2/lab/{name}", IMAGES / f"{name}.tar"
        layer, kind = (gzipped, "layer.v1.tar+gzip") if gzipped else (plain, "layer.v1.tar")
        # As in vendors' images, none of these suits us.
        settings = {"User": "app", "Entrypoint": ["false"], "WorkingDir": "/home/app"}
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
            "os": "linux",
            "config": settings | {"Env": [*ENVIRONMENTS[name], *env]},
            "rootfs": {"type": "layers", "diff_ids": [_digest_of_file(plain)]},
        }
        text = json.dumps(config).encode()
        with layer.open("rb") as file:
            manifest = {
                "schemaVersion": 2,
                "mediaType": "application/vnd.oci.image.manifest.v1+json",
                "config": self._blob(repository, "config.v1+json", text, len(text), _digest([text])),
                "layers": [self._blob(repository, kind, file, layer.stat().st_size, _digest_of_file(layer))],
            }
        headers = {"Content-Type": manifest["mediaType"]}
        self._ask("PUT", f"{self._url}{repository}/manifests/{tag}", json.dumps(manifest).encode(), headers)
        return f"lab/{name}:{tag}"

    def _blob(self, repository, kind, data, size, digest):
        if not self._has(f"{repository}/blobs/{digest}"):
            place = self._ask("POST", f"{self._url}{repository}/blobs/uploads/")["Location"]
            headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
            self._ask("PUT", f"{place}&digest={digest}", data, headers)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "size": size, "digest": digest}

    def _has(self, path):
        try:
            return bool(self._ask("GET" if path == "/v2/" else "HEAD", self._url + path))
        except urllib.error.URLError:
            return False

    @staticmethod
    def _ask(method, url, data=None, headers=None):
        with _direct.open(urllib.request.Request(url, data, headers or {}, method=method)) as answer:
            return answer.headers


@cache
def _digest_of_file(path):
    with path.open("rb") as file:
        return _digest(iter(lambda: file.read(1 << 20), b""))


def _digest(blocks):
    found = hashlib.sha256()
    for block in blocks:
        found.update(block)
    return f"sha256:{found.hexdigest()}"
