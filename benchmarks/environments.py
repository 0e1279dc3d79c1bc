"""The peers' environments. Each also has otelmw and the host, at the tested versions."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
#: What a section needs that the development environment lacks. The others run in that one.
REQUIREMENTS = {
    "decorators": [
        ".",
        "openlit==1.45.0",
        "traceloop-sdk==0.62.4",
        "opentelemetry-instrumentation-logging==0.66b2",
        "httpx",
    ],
    "langchain": [".[langchain]", "opentelemetry-instrumentation-langchain==0.62.4"],
    "openai": [
        ".[openai]",
        "opentelemetry-instrumentation-openai-v2==2.4b0",
        "opentelemetry-util-genai==0.4b0",
        "httpx",
    ],
    "openai_agents": [
        ".[openai-agents]",
        "openinference-instrumentation-openai-agents==2.6.0",
        "openinference-instrumentation==0.1.86",
    ],
}


def python_for(section: str) -> Path:
    """The interpreter that runs a section. Its environment is installed if it is out of date."""
    if section not in REQUIREMENTS:
        return Path(sys.executable)
    folder = ROOT / ".cache" / "peers" / section
    python, stamp = folder / "bin" / "python", folder / "installed"
    sources = [(ROOT / name).read_text() for name in ("pyproject.toml", "constraints.txt")]
    wanted = "\n".join([*REQUIREMENTS[section], *sources])
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing the peers of {section}", file=sys.stderr)
        _uv("venv", "--allow-existing", "--python", sys.executable, folder)
        # Overrides, as a peer may cap a library that it shares with otelmw at an older version.
        pins = "--overrides", "constraints.txt"
        _uv("pip", "install", "--python", python, *pins, "--editable", *REQUIREMENTS[section])
        stamp.write_text(wanted)
    return python


def _uv(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], cwd=ROOT, check=True)
