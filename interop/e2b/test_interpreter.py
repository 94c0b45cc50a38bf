import base64
import os
import urllib.request

import pytest
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox.create(envs={"WIDE": "sandbox"}, timeout=900) as sandbox:
        yield sandbox


def test_state_output_and_errors(sandbox):
    lines = []
    sandbox.run_code("x = 20; print('set')", on_stdout=lambda message: lines.append(message.line))
    assert ("".join(lines), sandbox.run_code("x + 22").text) == ("set\n", "42")
    error = sandbox.run_code("1 / 0").error
    assert (error.name, "division by zero" in error.traceback) == ("ZeroDivisionError", True)


def test_a_cells_variables_last_for_that_cell(sandbox):
    for language, code in (("python", "import os; print(os.environ['WIDE'])"), ("bash", "echo $WIDE")):
        assert "".join(sandbox.run_code(code, language=language, envs={"WIDE": "it's"}).logs.stdout) == "it's\n"
        assert "".join(sandbox.run_code(code, language=language).logs.stdout) == "sandbox\n"


def test_images_frames_and_json(sandbox):
    [plot] = sandbox.run_code("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()").results
    assert base64.b64decode(plot.png).startswith(b"\x89PNG")
    [frame] = sandbox.run_code("import pandas; pandas.DataFrame({'a': [1.5, None]})").results
    assert (frame.data, "<table" in frame.html) == ({"a": [1.5, None]}, True)
    assert sandbox.run_code("{'a': [1]}").results[0].json == {"a": [1]}


def test_contexts_are_apart(sandbox):
    context = sandbox.create_code_context(cwd="/tmp")
    assert sandbox.run_code("import os; own = os.getcwd(); own", context=context).text == "/tmp"
    assert sandbox.run_code("own").error.name == "NameError"
    sandbox.restart_code_context(context)
    assert sandbox.run_code("own", context=context).error.name == "NameError"
    assert sandbox.run_code("import os; os._exit(1)", context=context).error.name == "KernelDied"
    assert sandbox.run_code("1", context=context).text == "1"
    assert sandbox.list_code_contexts()[-1].id == context.id
    sandbox.remove_code_context(context)
    assert context.id not in [listed.id for listed in sandbox.list_code_contexts()]


def test_leaving_interrupts_the_cell(sandbox):
    sandbox.run_code("import time; kept = 7")
    with pytest.raises(TimeoutException):
        sandbox.run_code("time.sleep(600)", timeout=2)
    assert sandbox.run_code("kept", timeout=60).text == "7"


def test_refusals(sandbox):
    with pytest.raises(SandboxException, match="the language r"):
        sandbox.run_code("1", language="r")
    with Sandbox.create("base") as plain, pytest.raises(SandboxException, match="code-interpreter-v1"):
        plain.run_code("1")
    headers = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "49999"}
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(urllib.request.Request(os.environ["E2B_SANDBOX_URL"] + "/contexts", headers=headers))
