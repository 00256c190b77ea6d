"""What a command sees under `run --capture proxy`, beside what it sees alone."""

import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import trustme

from tests.support.parts import require, require_programs
from tests.support.product import bare_environment, eventually, recording

# Each gives a command that fetches $URL, and the options that make it trust $CA and show $OWN.
CLIENTS = {
    "curl": ("curl -sf -o got {} $URL/", "--cacert $CA", "--cert $OWN"),
    "wget": ("wget -q -t1 -O got {} $URL/", "--ca-certificate $CA", "--certificate $OWN"),
    "git": ("git {} ls-remote $URL/ > got", "-c http.sslCAInfo=$CA", "-c http.sslCert=$OWN"),
    "pip": (
        f"{{}} {sys.executable} -m pip --disable-pip-version-check index versions x --retries 0 -i $URL > got",
        "REQUESTS_CA_BUNDLE=$CA",
        "PIP_CLIENT_CERT=$OWN",
    ),
}


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder)) as server:
        if context:
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http{'s' * bool(context)}://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def servers(folder):
    """A web site that is also a Git repository and an index for pip and npm, behind each kind of port."""
    files = {"info/refs": "", "HEAD": "ref: refs/heads/main\n", "x/x-1.0.tar.gz": "", "-/ping": "{}"}
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    known, private = trustme.CA(), trustme.CA()
    known.cert_pem.write_to_path(folder / "known.pem")
    private.cert_pem.write_to_path(folder / "private.pem")
    private.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")

    def context(authority, *, demands_certificate=False):
        made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1", "localhost").configure_cert(made)
        if demands_certificate:
            private.configure_trust(made)
            made.verify_mode = ssl.CERT_REQUIRED
        return made

    with ExitStack() as stack:
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        yield SimpleNamespace(
            folder=folder,
            closed=f"http://127.0.0.1:{closed.getsockname()[1]}",
            closed_tls=f"https://127.0.0.1:{closed.getsockname()[1]}",
            plain=stack.enter_context(serving(folder)),
            known=stack.enter_context(serving(folder, context(known))),
            private=stack.enter_context(serving(folder, context(private))),
            mutual=stack.enter_context(serving(folder, context(known, demands_certificate=True))),
        )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with servers(tmp_path_factory.mktemp("site")) as started:
        yield started


def options(site, home):
    files = {name: site.folder / f"{name}.pem" for name in ("known", "private", "own")}
    variables = {"SSL_CERT_FILE": files["known"], "KNOWN": files["known"], "OWN": files["own"]}
    return {"env": bare_environment(home, PRIVATE=files["private"], **variables), "cwd": home, "text": True}


def alone_and_recorded(site, home, script, **variables):
    command, settings = ["sh", "-c", script], options(site, home)
    settings["env"] |= variables
    return [
        subprocess.run(words, capture_output=True, timeout=120, **settings)
        for words in (command, recording(home / "store.db", command, "proxy"))
    ]


@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_succeeds_and_fails_where_it_would_alone(site, tmp_path, name):
    require(find_spec(name) if name == "pip" else shutil.which(name), name)
    fetch, trusting, showing = CLIENTS[name]
    # wget and git read no variable that the user has set here.
    known = trusting if name in ("wget", "git") else ""
    cases = [
        (site.plain, "", "", True),
        (site.known, "$KNOWN", known, True),
        (site.private, "$PRIVATE", trusting, True),
        (site.private, "", "", False),
        (site.mutual, "$KNOWN", f"{known} {showing}", True),
        (site.mutual, "$KNOWN", known, False),
        (site.closed, "", "", False),
        (site.closed_tls, "", "", False),
    ]
    script = "\n".join(
        f"URL={url} CA={authority}; {fetch.format(flags)} && echo True || echo False"
        for url, authority, flags, _ in cases
    )
    done = alone_and_recorded(site, tmp_path, script, REQUESTS_CA_BUNDLE=str(site.folder / "known.pem"))
    assert [run.stdout.split() for run in done] == [[str(case[-1]) for case in cases]] * 2, done[1].stderr


def test_curl_gives_the_same_statuses_and_what_was_not_read_is_stated(site, tmp_path):
    require_programs("curl")
    asked = [site.closed, site.private, f"-k {site.private}", f"--cert $OWN {site.mutual}"]
    alone, recorded = alone_and_recorded(
        site, tmp_path, "\n".join(f"curl -so got {a}; echo $?" for a in asked)
    )
    assert alone.stdout.split() == recorded.stdout.split() == ["7", "60", "0", "0"]
    assert f"{site.private.removeprefix('https://')} unread" in recorded.stderr
    assert "asks for a client certificate" in recorded.stderr


def test_npm_keeps_the_authority_of_its_own_settings(site, tmp_path):
    require(shutil.which("npm"), "npm")
    registry = site.known.replace("127.0.0.1", "localhost")
    ping = f"npm ping --no-update-notifier --fetch-retries 0 --cafile $KNOWN --registry {registry}"
    done = alone_and_recorded(site, tmp_path, ping, PATH=os.environ["PATH"])
    assert [run.returncode for run in done] == [0, 0]


@contextmanager
def waiting_on_a_pipe(home):
    """The command goes on when `go` is written to, or when the test ends."""
    os.mkfifo(home / "go")
    with (home / "go").open("r+b", buffering=0) as pipe:
        try:
            yield lambda: pipe.write(b"\n")
        finally:
            pipe.write(b"\n")


def proxy_at(url):
    port = int(url.rpartition(":")[2])
    (pid,) = {c.pid for c in psutil.net_connections("tcp") if c.laddr.port == port and c.status == "LISTEN"}
    return psutil.Process(pid)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_daemon_keeps_its_network_and_the_proxy_ends_with_it(site, tmp_path):
    require_programs("curl", "setsid")
    fetches = f"curl -sfo got {site.known} && curl -sfo got -x $HTTP_PROXY {site.plain}"
    script = f"setsid sh -c 'read _ < go; {fetches}; echo $? > status' > log 2>&1 & echo $HTTPS_PROXY $SSL_CERT_FILE"
    run = recording(tmp_path / "store.db", ["sh", "-c", script], "proxy")
    with waiting_on_a_pipe(tmp_path) as go:
        # It returns only when nothing holds its pipes.
        done = subprocess.run(run, capture_output=True, timeout=60, **options(site, tmp_path))
        url, bundle = done.stdout.split()
        proxy = proxy_at(url)
        assert "1 of the command's processes outlived it" in done.stderr
        assert (proxy.name(), proxy.cmdline()[0], proxy.cwd()) == ("witty-proxy", "witty-proxy", "/")
        with pytest.raises(psutil.TimeoutExpired):
            proxy.wait(2.5)
        go()
        eventually(lambda: has_ended(proxy))
    assert ((tmp_path / "status").read_text(), Path(bundle).parent.exists()) == ("0\n", False)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_the_command_goes_on_when_the_recorder_is_killed_or_stopped(site, tmp_path, blow):
    require_programs("curl")
    # More than the proxy would keep for the recorder.
    with (site.folder / "large").open("wb") as large:
        large.truncate(80 << 20)
    script = f"echo $HTTPS_PROXY; read _ < go; curl -sf {site.known}/large | wc -c"
    run = recording(tmp_path / "store.db", ["sh", "-c", script], "proxy")
    with (
        subprocess.Popen(run, stdout=subprocess.PIPE, **options(site, tmp_path)) as recorder,
        waiting_on_a_pipe(tmp_path) as go,
    ):
        try:
            proxy = proxy_at(recorder.stdout.readline())
            recorder.send_signal(blow)
            proxy.terminate()
            go()
            assert int(recorder.stdout.readline()) == 80 << 20
        finally:
            recorder.kill()
    eventually(lambda: has_ended(proxy))
