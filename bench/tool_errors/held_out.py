"""Commands and wrappings that the first form of the rule had never met. docs/findings.md gives its figures."""

import json
from xml.sax.saxutils import escape

from bench.tool_errors.wrappings import Wrappings

COMMANDS = r"""
find . -name '*.log'
du -s .
stat notes.txt
date -u -d @0
nl crash.log
tac ci.log
tail -n 1 crash.log
tail -n 1 zh.log
head -n 1 zh.log
cat app.log ci.log
cat ci.log | tail -n 3
awk '/Error/' ci.log
grep -c Error ci.log
grep -h -i 'exit' ci.log deploy.sh README.md
jq . run.json
jq -c '.[0]' jobs.json
python -m json.tool run.json
git diff --no-index notes.txt ci.log | cat
git init -q r;cd r;git -c user.name=a -c user.email=a@b commit -q --allow-empty -m 'Fix exit code 1';git log --oneline
ls --help
node -e "console.log({errors: [], passed: 4})"
node -e "console.error('deprecated: cannot be used next year'); console.log('ok')"
perl -e 'warn "low on disk"; print "done\n"'
sqlite3 :memory: "select 'failed', 3"
python -m pytest -q -p no:cacheprovider test_good.py
echo 测试通过，没有错误
rm -f missing.txt
rm missing.txt
rmdir .
mv missing.txt b.txt
chmod 9 notes.txt
head -n x notes.txt
sed 's/a' notes.txt
awk '{' notes.txt
jq . notes.txt
find nowhere
date -d never
gzip -d notes.txt
ln -s a notes.txt
test -f missing.txt
timeout 0.1 sleep 5
bash -c 'if then'
git -C / status
git clone -q ./nowhere x
node -e "require('nothing')"
node -e "null.x"
perl -e 'die "no input"'
sqlite3 :memory: 'select * from nothing'
python -m pytest -q -p no:cacheprovider test_bad.py
python -c "import sys; sys.exit('配置文件不存在')"
python -c "import subprocess; subprocess.run(['false'], check=True)"
gcc notes.c
curl -sS file:///nowhere/at/all
cat ci.log missing.txt
""".strip().splitlines()

ALWAYS: Wrappings = {
    "two sentences": lambda r: (
        f"[run for '{r.command}'] Result:\nRan in the folder '/p'. Exit code: {r.code}\nOutput:\n{r.both}"
    ),
    "remark": lambda r: (
        f"exitcode: {r.code} (execution {'failed' if r.code else 'succeeded'})\nCode output: {r.both}"
    ),
    "yaml": lambda r: (
        f"@result shell\nexit_code: {r.code}\noutput: |\n  " + r.both.replace("\n", "\n  ") + "\n@end"
    ),
    "markdown": lambda r: f"### Output\n```\n{r.both}```\n**Return code:** `{r.code}`",
    "streams first": lambda r: f"STDOUT:\n{r.out}\nSTDERR:\n{r.err}\nEXIT STATUS: {r.code}",
    "one line of xml": lambda r: (
        f"<run><stdout>{escape(r.out)}</stdout><stderr>{escape(r.err)}</stderr>"
        f"<exitCode>{r.code}</exitCode></run>"
    ),
    "outcome": lambda r: json.dumps(
        [{"stdout": r.out, "stderr": r.err, "outcome": {"type": "exit", "exit_code": r.code}}]
    ),
    "data": lambda r: json.dumps({"success": True, "data": {"exitCode": r.code, "log": r.both}}),
    "twice encoded": lambda r: json.dumps(json.dumps({"isError": bool(r.code), "text": r.both})),
    "observation": lambda r: "Observation: " + repr({"exit_status": r.code, "stdout": r.out.encode()}),
    "record": lambda r: f"ShellOutput(exitCode={r.code}, stdout={r.out}, stderr={r.err})",
    "prose": lambda r: f"{r.both}\nThe program returned {r.code} after 0.2 seconds.",
    "chinese json": lambda r: json.dumps(
        {"状态": "失败" if r.code else "成功", "输出": r.both}, ensure_ascii=False
    ),
    "chinese last": lambda r: f"{r.both}\n【进程已结束，返回值为 {r.code}】",
}
ON_FAILURE: Wrappings = {
    "raised": lambda r: (
        f"Command '{r.command}' returned non-zero exit status {r.code}." if r.code else r.both
    ),
    "go": lambda r: f"{r.both}\nexit status {r.code}" if r.code else r.both,
    "tag": lambda r: f"<error>{r.both}</error>" if r.code else f"<result>{r.both}</result>",
    "mark": lambda r: f"❌ Failed (code {r.code})\n{r.both}" if r.code else r.both,
    "negation": lambda r: f"The command did not succeed.\n{r.both}" if r.code else r.both,
    "chinese": lambda r: f"工具调用出错：{r.both}" if r.code else r.both,
}
NEVER: Wrappings = {
    "fenced": lambda r: f"```\n{r.both}```",
    "streams": lambda r: json.dumps({"stdout": r.out, "stderr": r.err}),
}
WRAPPINGS = {"always": ALWAYS, "on failure": ON_FAILURE, "never": NEVER}
