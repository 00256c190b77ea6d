"""Commands that are really run, in a scratch folder with these files. Their exit status is the truth."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

FILES = {
    "notes.txt": "buy bolts\nring the supplier\n",
    "ci.log": "Run make test\ncompiling 14 files\nError: Process completed with exit code 2.\n",
    "app.log": "2025-03-01 10:00:01 INFO started\n2025-03-01 10:00:02 ERROR worker exited with code 137\n",
    "crash.log": 'Traceback (most recent call last):\n  File "job.py", line 3, in <module>\n    go()\nKeyError: 7\n',
    "zh.log": "错误：连接数据库失败\n正在重试\n命令执行失败，退出码：1\n",
    "run.json": '{\n  "job": "nightly",\n  "success": false,\n  "exit_code": 3\n}\n',
    "jobs.json": '[{"id": 1, "status": "failed"}, {"id": 2, "status": "ok"}]\n',
    "errors.py": "class ParseError(Exception):\n    pass\n\n\ndef fail():\n    return dict(exit_code=1)\n",
    "deploy.sh": 'if [ ! -f build ]; then\n  echo "Error: no build"\n  exit 1\nfi\n',
    "README.md": "# Errors\n\nThe tool stops at the first fault.\nIt then ends with exit code 2.\n",
    "good.c": "int main(void) { int unused; return 0; }\n",
    "bad.c": "int main(void) { return missing; }\n",
    "Makefile": "good:\n\t@echo built\nbad:\n\tfalse\nlenient:\n\t-false\n\t@echo done\n",
    "test_good.py": "import unittest\nclass T(unittest.TestCase):\n    def test_error(self): pass\n",
    "test_bad.py": "import unittest\nclass T(unittest.TestCase):\n    def test_sum(self): assert 1 == 2\n",
}

WORKED_ON = r"""
ls
ls -l notes.txt
cat notes.txt
cat ci.log
cat app.log
cat crash.log
cat zh.log
cat run.json
cat jobs.json
cat errors.py
cat deploy.sh
cat README.md
tail -n 1 app.log
tail -n 2 ci.log
head -n 3 deploy.sh
grep -n -i error ci.log app.log errors.py
grep -rn exit_code .
grep ERROR app.log
sed -n 1,4p crash.log
wc -l ci.log
true
seq 3000
git init -q repo && git -C repo status
gcc -Wall -c good.c
make good
make lenient
python -m unittest -v test_good
python -c "print('0 errors, 0 failed')"
python -c "import json; print(json.dumps({'error': None, 'rows': 3}))"
python -c "import warnings; warnings.warn('cannot find a cache')"
ls nope; echo carried on
ls nope
cat missing.txt
cat .
tail missing.log
grep zebra notes.txt
grep x missing.txt
false
frobnicate
cd nowhere
mkdir notes.txt
cp missing.txt b.txt
./notes.txt
sh deploy.sh
git -C / log
git frob
gcc -c bad.c
make bad
make nothing
python missing.py
python -c "import nothing_here"
python -c "print('working', flush=True); 1 / 0"
python -c "def f(:"
python -m unittest test_bad
python -m json.tool notes.txt
diff notes.txt ci.log
seq 3000; ls nope
printf 'no newline'; exit 3
tar xf missing.tar
sort --frob notes.txt
""".strip().splitlines()


class Run(NamedTuple):
    command: str
    code: int
    out: str
    err: str

    @property
    def both(self) -> str:
        return self.out + self.err


def run_all(commands: list[str]) -> list[Run]:
    """A command that this machine lacks is one more real failure."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
        env = {"PATH": path, "HOME": folder, "LANG": "C.UTF-8"}
        done = (
            subprocess.run(
                ["bash", "-c", command], cwd=folder, env=env, input="", capture_output=True, text=True
            )
            for command in commands
        )
        return [Run(one.args[-1], one.returncode, one.stdout, one.stderr) for one in done]
