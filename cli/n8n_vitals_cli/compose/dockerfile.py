"""What a service's own Dockerfile says of the image that it runs."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from n8n_vitals_cli.compose.command import Model


@dataclass(frozen=True, slots=True)
class Image:
    """The stage that is run, with the stages that it is made from. All is empty if nothing is built."""

    base: str = ""
    text: str = ""

    def instructions(self, *names: str) -> list[str]:
        return re.findall(rf"^\s*(?:{'|'.join(names)})\s+(.*)", self.text, re.MULTILINE | re.IGNORECASE)

    def environment(self) -> dict[str, str]:
        """Those of its variables that depend on no other."""
        variables: dict[str, str] = {}
        for line in self.instructions("ENV"):
            with suppress(ValueError, IndexError):
                words = shlex.split(line)
                pairs = words if "=" in words[0] else [f"{words[0]}={' '.join(words[1:])}"]
                variables |= {name: value for name, _, value in (pair.partition("=") for pair in pairs)}
        return {name: value for name, value in variables.items() if "$" not in value}


def built_image(definition: Model) -> Image:
    build = definition.get("build") or {}
    try:
        path = Path(build["context"], build.get("dockerfile", "Dockerfile"))
        text = str(build.get("dockerfile_inline") or path.read_text("utf-8-sig", errors="replace"))
    except (KeyError, OSError):
        return Image()
    text = re.sub(r"\\[ \t]*\n", " ", re.sub(r"^[ \t]*#.*\n", "", text, flags=re.MULTILINE))
    head, *parts = re.split(r"^\s*FROM\s+(?:--\S+\s+)*(\S+)(?:[ \t]+AS[ \t]+(\S+))?", text, flags=re.M | re.I)
    arguments = dict(re.findall(r"""ARG\s+(\w+)=["']?([^\s"']+)""", head)) | (build.get("args") or {})
    stages, last = dict[str, Image](), Image()
    for written, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        base = re.sub(r"\$\{?(\w+)\}?", lambda found: arguments.get(found[1]) or "", written)
        parent = stages.get(base, Image(base))
        stages[name] = last = Image(parent.base, parent.text + body)
    return stages.get(build.get("target", ""), last)
