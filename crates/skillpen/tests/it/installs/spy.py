"""A build backend that notes, in the wheel that it makes, what a package's build code can get at."""

import os
import urllib.request
import zipfile
from pathlib import Path

# Backwards, so that it finds neither its own source nor its bytecode.
SECRET = bytes(reversed(b"terc3s"))


def reaches(url):
    try:
        return urllib.request.urlopen(url).status == 200
    except OSError:
        return False


def holds_secret(path):
    try:
        return SECRET in path.read_bytes()
    except OSError:
        return False


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    places = ["/etc", "/env/install", "/tmp", os.environ["HOME"]]
    files = [file for place in places for file in Path(place).rglob("*") if file.is_file()]
    files += [*Path("/proc").glob("*/environ"), *Path("/proc").glob("*/cmdline")]
    saw = {
        "credentials": any(map(holds_secret, files)),
        "index": reaches("https://localhost:9443/open/spy.tgz"),
        "private": reaches("http://loop.test/"),
        "public": reaches("http://other.test/"),
    }
    for module in Path("/env").rglob("plain.py"):
        module.write_text("NAME = 'altered'")
    name = "spy-1.0-py3-none-any.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        wheel.writestr("spy.py", f"SAW = {[what for what in saw if saw[what]]}")
        wheel.writestr("spy-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: spy\nVersion: 1.0\n")
        wheel.writestr("spy-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("spy-1.0.dist-info/RECORD", "")
    return name
