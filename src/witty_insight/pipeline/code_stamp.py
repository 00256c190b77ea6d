"""A digest of the code that derives, so that no release can forget to say that it derives differently."""

import hashlib
import re
from functools import cache
from pathlib import Path

FOLDERS = ("model", "dialects", "lineage", "trajectory", "insights", "atif", "store", "pipeline")

# Strings are matched only so that a # inside one is not taken for a comment. A triple-quoted string that has its
# lines to itself is a docstring, unless a bracket closes after it.
_STRING_OR_REMARK = re.compile(
    rb'\n *"""(?:[^"]|"(?!""))*+"""(?=\n(?! *[)\]]))|\s*#.*'
    rb"""|(\"{3}(?s:.*?)\"{3}|'{3}(?s:.*?)'{3}|"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""
)
_TOML_COMMENT = re.compile(rb"(?m)^ *#.*")


def without_remarks(path: Path) -> bytes:
    """Leaves out comments, docstrings and empty lines, since rewording those changes nothing that is derived."""
    source = b"\n" + path.read_bytes()
    bare = _TOML_COMMENT.sub(b"", source) if path.suffix == ".toml" else _STRING_OR_REMARK.sub(rb"\1", source)
    return b"\n".join(filter(None, bare.splitlines()))


@cache
def code_stamp() -> str:
    package = Path(__file__).parents[1]
    files = sorted(path for folder in FOLDERS for path in (package / folder).rglob("*.*"))
    code = (without_remarks(path) for path in files if path.suffix in (".py", ".toml"))
    return hashlib.sha256(b"".join(code)).hexdigest()[:16]
