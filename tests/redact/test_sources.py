"""Passwords that people choose. Only where they come from shows what they are."""

import json
import os

import pytest
from msgspec.structs import replace

from tests.dialects.servers import SERVERS, Answer
from tests.support.dialogue import Wire
from tests.support.ebpf import require_ebpf
from tests.support.product import exported, stored_bytes
from tests.support.shell_runs import record_commands, surroundings
from witty_insight.errors import WittyError
from witty_insight.model.exchange import Process
from witty_insight.pipeline.secret_sources import known_secrets
from witty_insight.redact import Redactor
from witty_insight.redact.secrets import placeholder
from witty_insight.redact.sources import secrets_in_file

CHOSEN = ["Autumn2031!", "purple-otter-kettle", "moonlight", "p@ss;w0rd$", "50917283", "ümläut-wörter"]
ASSIGNMENTS = [
    "DB_PASSWORD=…",
    "MODE=dev\r\nSMTP_PASS=…\r\nPORT=25\r\n",
    "export ADMIN_PASSWORD='…'",
    'JWT_SECRET="…" # rotate',
    "     3\tMYSQL_PWD=…\n     4\tA=b",
    "     3→REDIS_PASSWORD=…\n",
    "api/.env:7:DB_PASSWORD_PROD=…",
    "+SECRET_KEY=…\n",
    "environment:\n  - POSTGRES_PASSWORD=…\n",
    "PGPASSWORD=… psql -h db",
    "echo 'DB_PASSWORD=…' >> .env",
    "url=jdbc:h2:mem\nspring.datasource.password=…\n",
    "DB_PW=…",
    "LDAP_BIND_CREDENTIALS=…",
    "A_PASSWORD=${OTHER:-…}",
    'login "${A_PASSWORD:-…}"',
    "db:\n  environment:\n    POSTGRES_PASSWORD: …\n",
    "  ADMIN_PASSWORD: '…' # old",
    'CONN="Server=db;User Id=sa;Password=…;"',
    "Password=…;User Id=sa",
    'psql "host=db password=… sslmode=require"',
    "java -Ddb.password=… -jar a.jar",
    "DSN=app:…@tcp(db:3306)/app",
    "cd a\nmysql -u root -p'…' shop",
    'sshpass -p "…" ssh a',
    "redis-cli -p $REDIS_PORT -a '…' ping",
]
CODE = [
    "DB_PASSWORD=$1",
    'DB_PASSWORD="${DB_PASSWORD:-}"',
    "DB_PASSWORD=$(cat /run/secrets/db)",
    "DB_PASSWORD=$OTHER_ONE",
    "DB_PASSWORD=\nDB_HOST=localhost",
    "DB_PASSWORD=your_password_here",
    "DB_PASSWORD=<ask the team>",
    "DB_PASSWORD_FILE=/run/secrets/db",
    "PASSWORD_HASHER=argon2id",
    "PWD=/home/me/shop OLDPWD=/home/me",
    "PASS=1204 FAIL=3",
    'dict(PASSWORD=os.environ["X"], SECRET=None)',
    "connect(\n    password=password,\n    passwd=settings.db_pass\n)",
    "login(user, password=entered)",
    'print("DB_PASSWORD=" + value + "!")',
    'f"DB_PASSWORD={value}"',
    '["DB_PASSWORD=", "other", "thing"]',
    "if PASSWORD==entered: go()",
    "LLVM_PASS=mem2reg\nRENDER_PASS=shadow_map\nFIRST_PASS=analysis\nPASSWORD_ENCODER=argon2",
    'RESET_PASSWORD="reset_password"',
    'ERR_BAD_PASSWORD="Wrong password, try again"',
    'PASS="\\033[32mPASS\\033[0m"',
    "class Settings:\n    DB_PASSWORD: SecretStr\n    SECRET_KEY: str = None\n    password: hashed\n",
    "PASS: test_login2",
    "connect(host=host, password=entered)",
    "GOOGLE_APPLICATION_CREDENTIALS=keys/service.json",
    'mysql -u root -p customers; mysql -p"$DB_PASSWORD"; curl -u bob:$(cat token) a',
    "docker run --name mysql -p3306:3306 -u www-data:www-data mysql",
]


def nested(text, depth):
    for _ in range(depth):
        text = json.dumps({"text": text, "next": "kept"})
    return text


@pytest.mark.parametrize("assignment", ASSIGNMENTS)
def test_in_dotenvs_shape_the_name_is_enough(assignment):
    for password in CHOSEN:
        for depth in (1, 2, 3):
            shown, hidden = (
                nested(assignment.replace("…", value), depth).encode()
                for value in (password, placeholder(password.encode()).decode())
            )
            assert Redactor().json(shown) == hidden


def test_among_other_settings_a_password_may_have_spaces():
    assert Redactor().note("A=1\nDB_PASSWORD=let me in # old\n") == "A=1\nDB_PASSWORD=[REDACTED] # old\n"


@pytest.mark.parametrize("code", CODE)
def test_code_stays(code):
    for depth in (0, 1, 2):
        assert Redactor().body(text := nested(code, depth).encode()) == text


@pytest.mark.parametrize("name", SERVERS)
def test_a_stream_is_judged_whole_wherever_it_is_split(name):
    def answer(password):
        text = f"DB_PASSWORD={password}\nconnect(PASSWORD=os.environ['X'])"
        return Answer("Hm", text, (("t1", "write", {"text": text}),))

    server = SERVERS[name]
    for size in (3, 22, 48):
        sent = Wire().send(b"", server.frame(server.stream(answer("moonlight"), size)))
        reply = server.reply(Redactor().exchange(sent).response_body)
        assert reply.message.parts == answer("[REDACTED]").parts()


@pytest.mark.parametrize(
    "text",
    [
        "\nexport DB_PASSWORD=… # old\r\nMODE=quiet-mode\r\n",
        'DB_PASSWORD = "…"',
        "DATABASE_URL=postgres://shop:…@db.test/shop",
        "machine a.test login bot password …",
        "db.test:5432:shop:bot:…",
        "[pypi]\nusername = bot\npassword = …",
        '{"auths":{"a.test":{"username":"robot-user","password":"…"}}}',
        "users:\n- name: deployer\n  user:\n    password: …",
        "DB_PW=…",
        "LDAP_BIND_CREDENTIALS=…",
        "A_PASSWORD=${A_PASSWORD:-…}",
        "CONN=Server=db;User Id=sa;Password={…};",
        "DSN=\"host=db password='…' port=5432\"",
        "DSN=app:…@tcp(db:3306)/app",
    ],
)
def test_each_kind_of_file_gives_its_passwords_and_nothing_else(text):
    for password in CHOSEN:
        assert secrets_in_file(text.replace("…", password)) == {password}


def test_a_password_in_a_connection_string_or_a_file_of_its_own_is_learned(tmp_path):
    (tmp_path / "secrets").mkdir()
    files = {
        ".env": 'A="Server=db;Password=let me in;Port=1"\nB="host=db password=moonlight user=a"\nFIRST_PASS=analysis',
        "secrets/db_password.txt": "otter=kettle\n",
        "secrets/password.py": "password = 'in-the-code'",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert known_secrets(tmp_path, {}) == {b"let me in", b"moonlight", b"otter=kettle"}


@pytest.mark.parametrize(
    "line",
    [
        "/usr/bin/mysql -u root -p… -p shop",
        "docker exec db mariadb-dump -p…",
        "sshpass -p … ssh -p 2222 host",
        "curl -su bob:… -u nobody a.test",
        "redis-cli -p 6379 -a … ping",
        "docker run --name mysql -p3306:3306 -u bob:staff mysql",
    ],
)
def test_among_a_programs_arguments_the_position_is_enough(line):
    for password in ("abc", "let me in", "$ecret"):
        command, hidden = (
            tuple(word.replace("…", value) for word in line.split()) for value in (password, "[REDACTED]")
        )
        call = replace(Wire().send(b"{}", b"{}"), process=Process(pid=1, started_ns=1, command=command))
        assert Redactor().exchange(call).process.command == hidden


def test_in_yaml_a_name_in_lower_case_is_enough_for_what_is_no_word():
    assert Redactor().note("db:\n  password: hunter22\n") == "db:\n  password: [REDACTED]\n"


def test_each_alternative_of_a_pattern_hides_its_own_group(tmp_path, monkeypatch):
    monkeypatch.setenv("WITTY_INSIGHT_SECRETS", str(file := tmp_path / "secrets.txt"))
    file.write_text(r"first(a\d+)|second(b\d+)|third\d")
    assert Redactor().note("firsta1 secondb2 third3") == "first[REDACTED] second[REDACTED] [REDACTED]"


def test_a_password_that_is_an_ordinary_word_of_the_project_is_not_learned():
    assert not secrets_in_file("DB_NAME=teashop\nDB_PASSWORD=teashop\nA_PASS=postgres\nB_PASS=changeme")


def test_a_known_word_or_number_goes_only_where_it_stands_alone():
    redactor = Redactor({"A_PASSWORD": "moonlight", "B_PASSWORD": "50917283"})
    text = '{"n": 50917283, "t": "moonlights 150917283\\n…, mysql -p… or … "}'
    hidden = text.replace("…", "[REDACTED]").encode()
    assert {redactor.json(text.replace("…", one).encode()) for one in ("moonlight", "50917283")} == {hidden}


def test_files_are_found_around_a_folder_and_a_pipe_is_left_alone(tmp_path):
    files = {"shop/.env": 0, "shop/web/api/.env.local": 1, "home/.pgpass": 2, "shop/web/.env.example": 3}
    for name, at in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"DB_PASSWORD={CHOSEN[at]}", "utf-8-sig")
    os.mkfifo(tmp_path / "shop/web/.env")
    found = known_secrets(tmp_path / "shop/web", {"HOME": str(tmp_path / "home")})
    assert found == {one.encode() for one in CHOSEN[:3]}


@pytest.mark.parametrize("capture", ["ebpf", "proxy"])
def test_passwords_from_the_workspace_are_not_stored_in_any_shape(tmp_path, capture):
    if capture == "ebpf":
        require_ebpf()
    work = surroundings(tmp_path)["cwd"]
    (work / ".env").write_text("DB_PASSWORD=moonlight\nLOG_LEVEL=very-quiet\n")
    (work / "later").write_text("MAIL_PASSWORD=Autumn2031!\n")
    commands = ["cut -d= -f2 .env", "mv later .env.local; cut -d= -f2 .env.local"]
    record_commands(tmp_path, *commands, options=[f"--capture={capture}"])
    document = json.dumps(exported(tmp_path / "store.db", "session"))
    assert "[REDACTED]\\nvery-quiet" in document
    assert "moonlight" not in document
    assert "Autumn2031" not in document


def test_a_command_line_loses_what_a_tool_read_or_gained(tmp_path):
    require_ebpf()
    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "far/away/.env").write_text("DB_PASSWORD=purple-otter-kettle\n")
    (tmp_path / "vault").write_text("Autumn2031!")
    commands = [
        '. ../far/away/.env; /bin/true -a "$DB_PASSWORD"',
        'export MAIL_PASSWORD=$(cat ../vault); /bin/true "x/bot$MAIL_PASSWORD/send"',
    ]
    record_commands(tmp_path, *commands)
    document = json.dumps(exported(tmp_path / "store.db", "session"))
    assert '"-a", "[REDACTED]"' in document
    assert "x/bot[REDACTED]/send" in document
    stored = stored_bytes(tmp_path / "store.db")
    assert b"otter" not in stored
    assert b"Autumn2031" not in stored


def test_a_comment_may_follow_a_pattern(tmp_path, monkeypatch):
    monkeypatch.setenv("WITTY_INSIGHT_SECRETS", str(file := tmp_path / "secrets.txt"))
    file.write_text("acme_\\d+   # ours\norder #\\d+\t#\n")
    assert Redactor().note("acme_12 order #5 order") == "[REDACTED] [REDACTED] order"
    file.write_text("acme_\\d+ #ours\n")
    with pytest.raises(WittyError, match="line 1, has a # that may start a comment"):
        Redactor()
