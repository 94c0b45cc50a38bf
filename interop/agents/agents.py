"""How each real agent is pointed at the stand-in model, and started without a terminal."""

import json
import os
import subprocess

from model import PROMPT


class Agent:
    """A home folder with the agent's settings, and a project to start it in."""

    def __init__(self, root, model):
        self.root, self.model = root, model
        self.home, self.project = root / "home", root / "home/project"
        self.project.mkdir(parents=True)
        self.environment = {"HOME": str(self.home), "PATH": os.environ["PATH"], "SHELL": "/bin/bash", "LANG": "C.UTF-8"}
        self.set_up()

    def write(self, path, content):
        file = self.home / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content, indent=2) + "\n")
        return file

    def merge(self, path, more):
        file = self.home / path
        self.write(path, {**(json.loads(file.read_text()) if file.exists() else {}), **more})

    def start(self, *words):
        environment = {**self.environment, "PWD": str(self.project)}
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(words, cwd=self.project, env=environment, timeout=180, **streams)

    def call(self, *calls, flags=None):
        """Has the model make these calls in one conversation, and returns what it was told of each."""
        self.model.plan(calls)
        self.ran = self.start(*self.command, *(self.flags if flags is None else flags))
        assert len(self.model.results) == len(calls), self.ran
        return self.model.results

    def shell(self, *lines, flags=None):
        return self.call(*map(self.shell_call, lines), flags=flags)

    def shell_call(self, line):
        return "bash", {"command": line, "description": "A step"}

    def add_servers(self, entry):
        self.merge(self.servers_file, json.loads(entry))


class Claude(Agent):
    name, skills, servers_file = "claude", ".claude/skills", ".claude.json"
    command, flags = ["claude", "-p", PROMPT], ["--allowedTools", "Bash", "Skill", "mcp__skillpen"]
    tool = "mcp__skillpen__{}"

    def set_up(self):
        self.write(".claude/settings.json", {"theme": "dark"})
        self.environment.update(
            ANTHROPIC_BASE_URL=self.model.url,
            ANTHROPIC_API_KEY="none",
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            # As with Anthropic's own address, where the model first gets only the names of a server's tools.
            ENABLE_TOOL_SEARCH="true",
        )

    def shell_call(self, line):
        return "Bash", {"command": line}


class Codex(Agent):
    name, skills = "codex", ".agents/skills"
    command, flags = ["codex", "exec", "--skip-git-repo-check", PROMPT], ["--sandbox", "workspace-write"]
    tool = "mcp__skillpen.{}"

    def set_up(self):
        provider = f'name = "m"\nbase_url = "{self.model.url}/v1"\nwire_api = "responses"\n'
        self.write(".codex/config.toml", f'model = "m"\nmodel_provider = "m"\n\n[model_providers.m]\n{provider}')

    def shell_call(self, line):
        return "exec_command", {"cmd": line, "yield_time_ms": 30000}

    def add_servers(self, entry):
        with open(self.home / ".codex/config.toml", "a") as config:
            config.write(f'\n{entry}default_tools_approval_mode = "approve"\nrequired = true\n')


class Gemini(Agent):
    name, skills, servers_file = "gemini", ".gemini/skills", ".gemini/settings.json"
    command, flags = ["gemini", "-m", "m", "-p", PROMPT], ["--yolo"]
    tool = "mcp_skillpen_{}"

    def set_up(self):
        security = {"auth": {"selectedType": "gemini-api-key"}}
        self.write(".gemini/settings.json", {"security": security, "privacy": {"usageStatisticsEnabled": False}})
        self.write(".gemini/trustedFolders.json", {str(self.project): "TRUST_FOLDER"})
        self.environment.update(GOOGLE_GEMINI_BASE_URL=self.model.url, GEMINI_API_KEY="none")

    def shell_call(self, line):
        return "run_shell_command", {"command": line}


class Copilot(Agent):
    name, skills, servers_file = "copilot", ".copilot/skills", ".copilot/mcp-config.json"
    command, flags = ["copilot", "-p", PROMPT], ["--allow-all-tools", "--allow-all-paths"]
    tool = "skillpen-{}"

    def set_up(self):
        (self.home / ".copilot").mkdir()
        self.environment.update(
            COPILOT_PROVIDER_BASE_URL=f"{self.model.url}/v1",
            COPILOT_MODEL="m",
            COPILOT_OFFLINE="true",
            # It unpacks itself there, which takes seconds.
            XDG_CACHE_HOME=str(self.root.parent / "cache"),
        )


class OpenCode(Agent):
    name, skills, servers_file = "opencode", ".config/opencode/skills", ".config/opencode/opencode.json"
    command, flags = ["opencode", "run", PROMPT], []
    tool = "skillpen_{}"

    def set_up(self):
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{self.model.url}/v1"}}
        settings = {"provider": {"m": {**provider, "models": {"m": {}}}}, "model": "m/m", "permission": "allow"}
        self.write(self.servers_file, {"$schema": "https://opencode.ai/config.json", **settings})
        # Without a network, it would try for a minute to install its plugins' types.
        self.environment.update(OPENCODE_DISABLE_MODELS_FETCH="1", npm_config_offline="true")


class Pi(Agent):
    name, skills, servers_file = "pi", ".pi/agent/skills", ".pi/agent/mcp.json"
    command, flags = ["pi", "--offline", "--model", "m/m", "-p", PROMPT], []
    tool = "mcp__skillpen__{}"

    def set_up(self):
        provider = {"baseUrl": f"{self.model.url}/v1", "api": "openai-completions", "apiKey": "none"}
        self.write(".pi/agent/models.json", {"providers": {"m": {**provider, "models": [{"id": "m"}]}}})

    def shell_call(self, line):
        return "bash", {"command": line}


AGENTS = [Claude, Codex, Gemini, Copilot, OpenCode, Pi]
