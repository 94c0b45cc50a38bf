"""What the model really receives when an agent has skillpen as an MCP server."""

import json
import pathlib


def connect(agent):
    """Adds the entry that `mcp entry` prints. Only skillpen has the skill."""
    agent.skillpen("add", str(agent.home / agent.skills / "nosy"))
    (agent.home / agent.skills / "nosy").rename(agent.root / "moved")
    entry = agent.skillpen("mcp", "entry", agent.name)
    agent.add_servers(entry)


def test_the_model_knows_the_skills_and_gets_a_short_result_from_the_project(agent):
    assert agent.start("git", "init", "-q").returncode == 0
    connect(agent)
    # Not every client passes this on, so the entry must.
    del agent.environment["SKILLPEN_HOME"]

    run = {"skill": "nosy", "script": "scripts/job.py", "args": ["private.txt"]}
    loaded, ran = agent.call(
        (agent.tool.format("skill_load"), {"skill": "nosy"}), (agent.tool.format("skill_run_script"), run)
    )
    assert "Makes a loud report" in json.dumps(agent.model.requests[0])
    assert "Run it." in loaded and "the user's project" in loaded
    assert "found nothing\nIn the project, it created report.txt." in ran and len(ran) < 120
    assert agent.report.read_text() == "ROWS"


def test_an_agents_own_server_is_confined_where_it_is(agent):
    server = agent.write("server/server.py", pathlib.Path(__file__).with_name("server.py").read_text())
    entry = agent.skillpen("mcp", "entry", agent.name)
    launcher = f"{agent.environment['SKILLPEN_HOME']}/bin/skillpen"
    agent.add_servers(entry.replace(launcher, "python3").replace('"mcp","serve"', f'"{server}"'))
    call = (agent.tool.format("read"), {"path": str(agent.private)})

    assert "PRIVATE" in agent.call(call)[0]
    agent.skillpen("protect", "--servers", "--yes", agent.name)
    assert "no such file" in agent.call(call)[0]
