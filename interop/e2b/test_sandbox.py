import asyncio
import io
import os
import subprocess
import time
import urllib.request
import zipfile

import pytest
from conftest import eventually
from e2b import (
    AsyncSandbox,
    CommandExitException,
    FileNotFoundException,
    FilesystemEventType,
    PtySize,
    Sandbox,
    SandboxException,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)


def test_commands(sandbox):
    ran = sandbox.commands.run("whoami; pwd; echo $A >&2", envs={"A": "안녕"}, cwd="/tmp")
    assert (ran.stdout, ran.stderr) == ("user\n/tmp\n", "안녕\n")
    assert len(sandbox.commands.run("head -c 5000000 /dev/zero").stdout) == 5_000_000
    with pytest.raises(CommandExitException) as failure:
        sandbox.commands.run("exit 137")
    assert failure.value.exit_code == 137
    with pytest.raises(TimeoutException):
        sandbox.commands.run("sleep 600", timeout=1)
    eventually(lambda: not sandbox.commands.list())
    assert sandbox.commands.run("sleep 600 & echo left").stdout == "left\n"


def test_a_background_command_outlives_its_connection(sandbox):
    first = sandbox.commands.run("cat", background=True, stdin=True)
    first.disconnect()
    assert [process.pid for process in sandbox.commands.list()] == [first.pid]
    again = Sandbox.connect(sandbox.sandbox_id).commands.connect(first.pid)
    sandbox.commands.send_stdin(first.pid, "fed")
    sandbox.commands.close_stdin(first.pid)
    assert again.wait().stdout == "fed"
    doomed = sandbox.commands.run("sleep 600", background=True)
    assert doomed.kill()
    with pytest.raises(CommandExitException) as failure:
        doomed.wait()
    assert failure.value.exit_code == -1


def test_a_terminal_has_a_size_and_takes_ctrl_c(sandbox):
    terminal, seen = sandbox.pty.create(PtySize(rows=24, cols=80)), []
    sandbox.pty.resize(terminal.pid, PtySize(rows=31, cols=97))
    sandbox.pty.send_stdin(terminal.pid, b"sleep 600\n")
    eventually(lambda: "sleep" in sandbox.commands.run("cat /proc/[0-9]*/comm; true").stdout)
    sandbox.pty.send_stdin(terminal.pid, b"\x03")
    eventually(lambda: "sleep" not in sandbox.commands.run("cat /proc/[0-9]*/comm; true").stdout)
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit 0\n")
    terminal.wait(on_pty=seen.append)
    assert b"31 97" in b"".join(seen)


def test_files(sandbox):
    files, large = sandbox.files, os.urandom(20 << 20)
    for content, options in ((large, {}), (io.BytesIO(large), {}), (large, {"gzip": True})):
        assert files.write("a/large", content, **options).path == "/home/user/a/large"
        assert files.read("a/large", format="bytes") == large
    names = ['a/보고서 "1".txt', "a/b/empty"]
    files.write_files([{"path": name, "data": ""} for name in names])
    assert [entry.name for entry in files.list("a", depth=2)] == ["b", "empty", "large", '보고서 "1".txt']
    assert files.rename("a", "/tmp/moved").path == "/tmp/moved"
    assert files.get_info("/tmp/moved/large").size == len(large)
    assert (files.exists("a"), files.make_dir("a"), files.make_dir("a")) == (False, True, False)
    files.remove("/tmp/moved")
    with pytest.raises(FileNotFoundException):
        files.read("/tmp/moved/large")
    with pytest.raises(SandboxException, match="Read-only"):
        files.write("/usr/mine", "x")


def test_signed_urls(sandbox):
    headers = {"Content-Type": "application/octet-stream"}
    urllib.request.urlopen(urllib.request.Request(sandbox.upload_url("a b+c"), b"signed", headers))
    url = sandbox.download_url("a b+c", use_signature_expiration=600)
    assert urllib.request.urlopen(url).read() == b"signed"
    for forged, body in ((url.replace("path=a", "path=b"), None), (url, b"a write")):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(forged, body)


def test_watches_are_polled_and_streamed(sandbox):
    watch = sandbox.files.watch_dir("/tmp", recursive=True)
    sandbox.commands.run("mkdir -p /tmp/a/b; echo > /tmp/a/b/c")
    events = watch.get_new_events()
    assert {event.name for event in events if event.type == FilesystemEventType.CREATE} == {"a", "a/b", "a/b/c"}
    watch.stop()

    async def streamed():
        same, events = await AsyncSandbox.connect(sandbox.sandbox_id), asyncio.Queue()
        watch = await same.files.watch_dir("/tmp/a/b", on_event=events.put_nowait)
        await same.files.remove("/tmp/a/b/c")
        event = await asyncio.wait_for(events.get(), 60)
        await watch.stop()
        return event.name, event.type

    assert asyncio.run(streamed()) == ("c", FilesystemEventType.REMOVE)


def test_listing_filters_and_pages():
    label = {"a b&=": "ü %2B+"}
    made = [Sandbox.create(metadata=label) for _ in range(3)]
    made[0].pause()
    pages, found = Sandbox.list(SandboxQuery(metadata=label), limit=2), []
    while pages.has_next:
        found.append([info.sandbox_id for info in pages.next_items()])
    assert found == [[made[2].sandbox_id, made[1].sandbox_id], [made[0].sandbox_id]]
    paused = Sandbox.list(SandboxQuery(metadata=label, state=[SandboxState.PAUSED])).next_items()
    assert [(info.sandbox_id, info.metadata) for info in paused] == [(made[0].sandbox_id, label)]
    assert [sandbox.kill() for sandbox in made + made[:1]] == [True, True, True, False]


def test_a_pause_keeps_processes(sandbox):
    pid = sandbox.commands.run("sleep 600", background=True, timeout=8).pid
    assert (sandbox.pause(), sandbox.pause(), sandbox.is_running()) == (True, False, False)
    time.sleep(9)
    sandbox.connect().commands.run(f"kill -0 {pid}")


def test_a_timeout_kills_or_pauses(sandbox):
    sandbox.set_timeout(1)
    with Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as sleeper:
        sleeper.files.write("kept", "yes")
        sleeper.set_timeout(1)
        eventually(lambda: sleeper.get_info().state == SandboxState.PAUSED)
        assert sleeper.files.read("kept") == "yes"
    eventually(lambda: not sandbox.is_running())


def test_pip_installs_over_the_template_until_the_network_is_closed(sandbox, site):
    folder, host = site
    with zipfile.ZipFile(folder / "mine-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("mine.py", "def main(): print('installed')")
        wheel.writestr("mine-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
        wheel.writestr("mine-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("mine-1.dist-info/entry_points.txt", "[console_scripts]\nmine = mine:main\n")
        wheel.writestr("mine-1.dist-info/RECORD", "")
    install = f"pip install -q --retries 0 --force-reinstall http://{host}/mine-1-py3-none-any.whl"
    assert sandbox.commands.run(f"{install} && mine").stdout == "installed\n"
    sandbox.update_network({"deny_out": ["0.0.0.0/0"]})
    with pytest.raises(CommandExitException):
        sandbox.commands.run(install)
    sandbox.update_network({"deny_out": ["0.0.0.0/0"], "allow_out": [host]})
    sandbox.commands.run(install)
    with Sandbox.create(allow_internet_access=False) as closed, pytest.raises(CommandExitException):
        closed.commands.run(install)


def test_a_template_of_the_settings():
    with Sandbox.create("own", request_timeout=900) as own:
        assert own.commands.run("python -c 'import six; print(six.__version__)'; echo $A").stdout == "1.16.0\nb\n"
        assert own.commands.run("""node -p 'require("is-number")(1)'""").stdout == "true\n"


def test_what_cannot_be_done_is_refused_by_name(sandbox):
    for attempt, words in (
        (lambda: sandbox.commands.run("id", user="root"), "the user `root`"),
        (lambda: sandbox.files.read("/etc/passwd", user="root"), "the user `root`"),
        (lambda: sandbox.commands.run("sudo id"), "does not support root"),
        (sandbox.create_snapshot, "snapshots"),
        (lambda: Sandbox.create("absent"), "no template called `absent`"),
        (lambda: Sandbox.create(network={"mask_request_host": "a"}), "maskRequestHost"),
    ):
        with pytest.raises(SandboxException, match=words):
            attempt()


def test_the_javascript_sdks():
    subprocess.run(["node", "--test", "--test-timeout=300000", "sdk.mjs"], check=True)
