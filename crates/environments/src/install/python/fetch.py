"""Downloads a source archive, checks its hash and copies out its pyproject.toml. It runs none of it."""

import base64
import hashlib
import os
import sys
import tarfile
import urllib.parse
import urllib.request
import zipfile

LARGEST_PROJECT = 1 << 20


def download(url: str, path: str) -> str:
    request = urllib.request.Request(url, headers={"User-Agent": "skillpen"})
    if os.environ["LOGIN"] != ":":
        login = base64.b64encode(urllib.parse.unquote_to_bytes(os.environ["LOGIN"])).decode()
        request.add_unredirected_header("Authorization", f"Basic {login}")
    digest = hashlib.sha256()
    with urllib.request.urlopen(request, timeout=180) as response, open(path, "wb") as file:
        for chunk in iter(lambda: response.read(1 << 16), b""):
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()


def is_project(name: str) -> bool:
    return name.split("/")[1:] == ["pyproject.toml"]


def read_project(path: str) -> bytes:
    if path.endswith(".zip"):
        with zipfile.ZipFile(path) as zipped:
            name = next(filter(is_project, zipped.namelist()), None)
            return zipped.open(name).read(LARGEST_PROJECT) if name else b""
    with tarfile.open(path) as archive:
        member = next((member for member in archive if member.isfile() and is_project(member.name)), None)
        file = archive.extractfile(member) if member else None
        return file.read(LARGEST_PROJECT) if file else b""


def main(url: str, accepted: str, path: str, project: str) -> None:
    found = download(url, path)
    if accepted and f"sha256:{found}" not in accepted.split():
        sys.exit(f"Hash mismatch: {url} has sha256:{found}, and should have {accepted}")
    with open(project, "wb") as file:
        file.write(read_project(path))


if __name__ == "__main__":
    main(*sys.argv[1:])
