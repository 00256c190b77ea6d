"""How each real CLI is made to call its provider's own host name, with a dummy key."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.live.stage import NODE, VENV
from tests.support.parts import require
from tests.support.product import PLANTED_KEY

PACKAGES = VENV / "clis" / "node_modules"
NO_STATISTICS = {"privacy": {"usageStatisticsEnabled": False}}


@dataclass(frozen=True)
class Cli:
    name: str
    """As an export must give it."""
    package: str
    words: list[str]
    """Up to the query."""
    shell_tool: str
    shell_arguments: Callable[[str], dict]
    variables: dict[str, str]
    """{authority} and {authority_folder} stand for what it must trust."""
    files: dict[str, str] = field(default_factory=dict)
    transport: str = "https"
    rustls: bool = False

    def version(self):
        manifest = PACKAGES / self.package / "package.json"
        require(
            NODE and manifest.exists(), f"node and {self.package}: run scripts/setup --all with npm installed"
        )
        return json.loads(manifest.read_text())["version"]

    def command(self, *more):
        program, *words = self.words
        return [str(PACKAGES / ".bin" / program), *words, *more]

    def record(self, stage, query, model):
        return self.record_command(stage, self.asking(query), model)

    def asking(self, query):
        # opencode puts quotes around an argument that has spaces.
        return self.command(*(query.split() if self.name == "opencode" else [query]))

    def record_command(self, stage, command, model):
        """Records any command that starts this CLI."""
        return stage.record(command, model, self.settle_in(stage))

    def settle_in(self, stage):
        """Writes its settings into the stage's home, and returns its variables."""
        for name, text in self.files.items():
            (stage.home / name).parent.mkdir(parents=True, exist_ok=True)
            (stage.home / name).write_text(text)
        places = {"authority": stage.authority, "authority_folder": stage.authority.parent}
        variables = {name: value.format(**places) for name, value in self.variables.items()}
        return variables | {"SHELL": "/bin/bash"}


def codex(transport, trust):
    own_provider = """
        model_provider = "scripted"
        [model_providers.scripted]
        name = "scripted"
        base_url = "https://api.openai.com/v1"
        env_key = "OPENAI_API_KEY"
        wire_api = "responses"
    """
    return Cli(
        "codex",
        "@openai/codex",
        ["codex", "exec", "--skip-git-repo-check", "-s", "danger-full-access"],
        "exec_command",
        lambda command: {"cmd": command},
        {"OPENAI_API_KEY": PLANTED_KEY, "CODEX_API_KEY": PLANTED_KEY} | trust,
        {".codex/config.toml": 'model = "gpt-5.5"' + (own_provider if transport == "https" else "")},
        transport,
        rustls=transport != "https" or trust == CODEX_FILE_TRUST,
    )


NODE_TRUST = {"NODE_EXTRA_CA_CERTS": "{authority}"}
# Codex uses OpenSSL for HTTP unless it is given a file of authorities, and rustls for WebSocket in any case.
CODEX_FOLDER_TRUST = {"SSL_CERT_DIR": "{authority_folder}"}
CODEX_FILE_TRUST = {"CODEX_CA_CERTIFICATE": "{authority}"}

CLIS = {
    "claude": Cli(
        "claude-code",
        "@anthropic-ai/claude-code",
        ["claude", "--allowedTools", "Bash(cat:*)", "-p"],
        "Bash",
        lambda command: {"command": command},
        NODE_TRUST | {"ANTHROPIC_API_KEY": PLANTED_KEY, "CLAUDE_CODE_TMPDIR": "{authority_folder}/../tmp"},
    ),
    "codex-sse-openssl": codex("https", CODEX_FOLDER_TRUST),
    "codex-sse-rustls": codex("https", CODEX_FILE_TRUST),
    "codex-websocket-rustls": codex("websocket+deflate", CODEX_FILE_TRUST),
    "codex-websocket-beside-openssl": codex("websocket+deflate", CODEX_FOLDER_TRUST),
    "gemini": Cli(
        "gemini-cli",
        "@google/gemini-cli",
        ["gemini", "--yolo", "-m", "gemini-2.5-pro", "-p"],
        "run_shell_command",
        lambda command: {"command": command},
        NODE_TRUST | {"GEMINI_API_KEY": PLANTED_KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"},
        {
            ".gemini/settings.json": json.dumps(
                NO_STATISTICS | {"security": {"auth": {"selectedType": "gemini-api-key"}}}
            )
        },
    ),
    "qwen": Cli(
        "qwen-code",
        "@qwen-code/qwen-code",
        ["qwen", "--auth-type", "openai", "--yolo", "-p"],
        "run_shell_command",
        lambda command: {"command": command, "is_background": False},
        NODE_TRUST
        | {
            "OPENAI_BASE_URL": "https://dashscope.aliyuncs.com/compatible-mode/v1",
            "OPENAI_API_KEY": PLANTED_KEY,
            "OPENAI_MODEL": "qwen3-coder-plus",
        },
        {".qwen/settings.json": json.dumps(NO_STATISTICS)},
    ),
    "opencode": Cli(
        "opencode",
        "opencode-ai",
        ["opencode", "run"],
        "bash",
        lambda command: {"command": command},
        NODE_TRUST
        | {
            "ANTHROPIC_API_KEY": PLANTED_KEY,
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "npm_config_offline": "true",
        },
        {
            ".config/opencode/opencode.json": json.dumps(
                {"model": "anthropic/claude-sonnet-4-6", "autoupdate": False}
            )
        },
    ),
}
