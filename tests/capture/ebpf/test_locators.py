"""Each kind of library, in a real program and through the kernel, byte for byte."""

import shutil
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import trustme

from tests.live.go_programs import REVERSE, go_program
from tests.live.runtimes import installed
from tests.support.parts import require
from tests.support.product import bare_environment
from witty_insight.capture.ebpf.elf import Elf

VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


def assert_reversed(record, command, lines, **options):
    streams = record(command, **options)
    assert sorted((s.sent, s.received) for s in streams) == sorted(
        (s + b"\n", s[::-1] + b"\n") for s in lines
    )
    assert not record.warnings and not record.misses


def test_bun_with_connections_at_once_and_at_reused_addresses(record, port, tmp_path):
    script = f"""
    const talk = (n) => new Promise((done) => {{
      const socket = require("tls").connect({{host: "127.0.0.1", port: {port}, rejectUnauthorized: false}},
        () => socket.write(`${{n}},`.repeat(20000) + "\\n"));
      socket.on("data", (data) => data.at(-1) == 10 && socket.destroy()).on("close", done);
    }});
    for (let n = 0; n < 30; n += 3) await Promise.all([n, n + 1, n + 2].map(talk));"""
    command = [installed("bun/node_modules/.bin/bun"), "-e", script]
    lines = [b"%d," % n * 20000 for n in range(30)]
    assert_reversed(record, command, lines, env=bare_environment(tmp_path, DO_NOT_TRACK=1))


@pytest.mark.parametrize("mode", ["exe", "pie"])
def test_go_with_goroutines_whose_stacks_move(record, port, mode):
    program = go_program(REVERSE, mode)
    assert_reversed(record, [program, f"127.0.0.1:{port}"], [b"%d," % n * 20000 for n in range(20)])


@pytest.mark.parametrize("addresses", ["-pie", "-no-pie"])
def test_stripped_static_openssl(record, port, tmp_path, addresses):
    require(shutil.which("cc") and list(Path("/usr/lib").glob("*/libssl.a")), "a C compiler and libssl-dev")
    source = f"""
    #include <openssl/ssl.h>
    int main(void) {{
        SSL_CTX *context = SSL_CTX_new(TLS_client_method());
        for (int n = 0; n < 5; n++) {{
            char line[] = {{'a', '0' + n, 10}};
            BIO *socket = BIO_new_connect("127.0.0.1:{port}");
            SSL *ssl = SSL_new(context);
            SSL_set_bio(ssl, socket, socket);
            if (SSL_connect(ssl) != 1 || SSL_write(ssl, line, 3) != 3 || SSL_read(ssl, line, 3) != 3) return 1;
            SSL_free(ssl);
        }}
    }}"""
    program = tmp_path / "client"
    build = ["cc", "-s", addresses, "-o", program, "-x", "c", "-", "-l:libssl.a", "-l:libcrypto.a"]
    subprocess.run(build, input=source, text=True, check=True)
    assert not Elf(program.read_bytes()).functions("SSL_write")
    assert_reversed(record, [program], [b"a%d" % n for n in range(5)])


@contextmanager
def web_server(folder, version, at_once, ciphers="DEFAULT"):
    """Answers when `at_once` connections have asked. Gives its URL, and what each of them carried."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    context.minimum_version = context.maximum_version = version
    context.set_ciphers(ciphers)
    carried, together = [], threading.Barrier(at_once, timeout=30)

    class Page(socketserver.StreamRequestHandler):
        def handle(self):
            request = b""
            while (line := self.rfile.readline()) and not (request := request + line).endswith(b"\r\n\r\n"):
                pass
            # Small enough that the kernel skips none of it.
            body = b"<!-- %s -->" % (request.split()[1] * 200)
            head = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n" % len(body)
            carried.append((request, head + body))
            together.wait()
            for part in (head, body[:100], body[100:]):
                self.wfile.write(part)
            with suppress(OSError):
                self.rfile.read()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Page, bind_and_activate=False) as server:
        server.daemon_threads, server.request_queue_size = True, 64
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_address[1]}", carried
        server.shutdown()


@pytest.mark.parametrize(
    ("version", "ciphers"), [(VERSIONS[0], "AESGCM"), (VERSIONS[0], "CHACHA20"), (VERSIONS[1], "DEFAULT")]
)
def test_rustls_pairs_the_directions_of_connections_made_at_once(record, tmp_path, version, ciphers):
    uv = Path(sys.executable).with_name("uv")
    require(uv.exists(), "uv, a stripped program on rustls")
    (tmp_path / "wanted.in").write_text("\n".join(f"package{n}" for n in range(12)))
    with web_server(tmp_path, version, 12, ciphers) as (url, carried):
        # It asks for all the packages at once, and fails when it has read that one of them has no files.
        command = [uv, "pip", "compile", "--no-config", "-p", sys.executable, "--index-url", url, "wanted.in"]
        environment = bare_environment(tmp_path, SSL_CERT_FILE=tmp_path / "ca.pem")
        streams = record(["sh", "-c", '! "$@"', "sh", *command], cwd=tmp_path, env=environment)
    served = dict(carried)
    assert sorted(s.sent for s in streams) == sorted(served) and len(served) == 12
    assert all(served[bytes(s.sent)].startswith(s.received) for s in streams)
    assert any(served[bytes(s.sent)] == s.received for s in streams)
    assert not record.warnings and not record.misses


@pytest.mark.parametrize("version", VERSIONS)
def test_gnutls_in_wget(record, tmp_path, version):
    wget = shutil.which("wget")
    require(wget and b"libgnutls" in Path(wget).read_bytes(), "a wget on GnuTLS")
    with web_server(tmp_path, version, 1) as (url, carried):
        options = ["-q", "--no-http-keep-alive", "--ca-certificate=ca.pem"]
        command = [wget, *options, *(f"{url}/{n}" for n in range(3))]
        streams = record(command, cwd=tmp_path, env=bare_environment(tmp_path))
    assert [(s.sent, s.received) for s in streams] == carried and len(carried) == 3
    assert not record.warnings and not record.misses


def test_a_library_that_cannot_be_located_is_named(record, tmp_path):
    require(shutil.which("cc"), "a C compiler")
    program = tmp_path / "lookalike"
    source = 'int puts(const char *); int main(void) { puts("ssl/ssl_lib.cc"); }'
    subprocess.run(["cc", "-o", program, "-x", "c", "-"], input=source, text=True, check=True)
    record([program])
    (warning,) = record.warnings
    assert str(program) in warning and "0 functions look like SSL_write" in warning
