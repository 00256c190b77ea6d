"""Who gets in, on the real server."""

import os
import socket
import subprocess
from contextlib import contextmanager
from typing import NamedTuple

import pytest
import trustme

from tests.support.browser import chromium, expect
from tests.support.commands import refusal
from tests.support.network import in_private_network
from tests.support.parts import require_programs, require_root
from tests.support.product import WITTY_INSIGHT, fetch, free_port, listening, succeed
from tests.support.stories import recorded_run
from witty_insight.pipeline.ingest import Ingest
from witty_insight.server.access import load_token, token_path

OWNER, STRANGER = 54321, 65534


class Site(NamedTuple):
    url: str
    token: str


@contextmanager
def site_in(folder, *options):
    with Ingest(folder / "store.db") as ingest:
        ingest.add(recorded_run().exchanges)
    port = free_port()
    command = [*WITTY_INSIGHT, "serve", "--db", folder / "store.db", "--port", str(port), *options]
    with listening(command, port, env=os.environ | {"XDG_CONFIG_HOME": str(folder)}) as url:
        yield Site(url, (folder / "witty-insight/token").read_text().strip())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with site_in(tmp_path_factory.mktemp("access")) as site:
        yield site


def curl(url, *options, user=None):
    require_programs("curl")
    command = ["curl", "--silent", "--include", "--noproxy", "*", *options, url]
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", user=user, check=True
    ).stdout


def status(url, *options, user=None):
    return int(curl(url, *options, user=user).split()[1])


def bearer(token):
    return "--header", f"Authorization: Bearer {token}"


@pytest.mark.parametrize(
    "options",
    [
        ("--header", "Host: rebound.test"),
        ("--header", "Host: localhost:1@rebound.test"),
        ("--header", "X-Forwarded-For: 203.0.113.9"),
        ("--header", "Forwarded: for=203.0.113.9"),
        ("--http1.0",),
    ],
)
def test_a_request_on_anothers_behalf_needs_the_token(site, options):
    url = f"{site.url}/api/sessions"
    assert [status(url, *options, *more) for more in ((), bearer("wrong"), bearer(site.token))] == [
        401,
        401,
        200,
    ]


def test_the_owner_and_root_get_in_and_another_user_gets_nothing_recorded(tmp_path):
    require_root("to act as another user", "CHOWN", "DAC_OVERRIDE", "SETUID")
    with site_in(tmp_path) as site:
        os.chown(tmp_path / "store.db", OWNER, OWNER)
        assert [status(site.url, user=user) for user in (0, OWNER, STRANGER)] == [200, 200, 401]
        assert status(site.url, *bearer(site.token), user=STRANGER) == 200
        paths = fetch(f"{site.url}/openapi.json")["paths"].keys() - {"/login", "/logout"}
        urls = {
            path: site.url + path.format(id="last", name="a", body="request", step=1, part=0, text="a")
            for path in paths
        }
        assert {path for path, url in urls.items() if status(url, user=STRANGER) != 401} == {
            "/health",
            "/openapi.json",
        }


@pytest.mark.parametrize(
    "header", ["Origin: https://other.test", "Origin: null", "Sec-Fetch-Site: same-site"]
)
def test_another_sites_page_is_refused_and_there_is_no_cors(site, header):
    assert status(f"{site.url}/api/sessions", "--header", header) == 403
    assert status(f"{site.url}/login", "--header", header, "--data", f"token={site.token}") == 403
    assert (
        "access-control" not in curl(f"{site.url}/api/sessions", "--header", header, "-X", "OPTIONS").lower()
    )
    assert status(f"{site.url}/api/sessions", "--header", f"Origin: {site.url}") == 200


@pytest.mark.parametrize("wanted", ["//other.test", "/\\other.test", "https://other.test", "/%09/other.test"])
def test_logging_in_never_leads_to_another_site(site, wanted):
    answer = curl(f"{site.url}/login", "--data", f"token={site.token}&next={wanted}")
    location = answer.partition("location: ")[2].split()[0]
    assert location[0] == "/" and location[1] not in "/\\" and site.token not in answer


def test_a_browser_logs_in_and_comes_to_the_page_that_it_wanted(tmp_path):
    with site_in(tmp_path, "--require-token") as site, chromium() as browser:
        page = browser.new_page()
        assert page.goto(f"{site.url}/login").status == 200
        assert page.goto(f"{site.url}/sessions/last#step-10").status == 401
        for token, shown in (("wrong", "That is not the token."), (site.token, "It is heron.")):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Log in").click()
            expect(page.get_by_text(shown).first).to_be_visible()
        assert page.evaluate("document.cookie") == ""
        expect(page.locator("#step-10")).to_be_focused()
        assert page.goto(f"{site.url}/api/sessions").status == 200
        copy, other = browser.new_page(storage_state=page.context.storage_state()), browser.new_page()
        other.request.post(f"{site.url}/login", form={"token": site.token})
        assert copy.goto(f"{site.url}/api/sessions").status == 200
        page.goto(site.url)
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert [one.goto(f"{site.url}/api/sessions").status for one in (page, copy, other)] == [401, 401, 200]


@pytest.mark.parametrize("path", ["/", "/usage", "/sessions/last"])
def test_a_page_says_when_it_is_no_longer_up_to_date(tmp_path, path):
    with chromium() as browser:
        with site_in(tmp_path, "--require-token") as site:
            page = browser.new_page(extra_http_headers={"Authorization": f"Bearer {site.token}"})
            page.goto(site.url + path)
            page.set_extra_http_headers({"Authorization": "Bearer old"})
            expect(page.get_by_role("status")).to_contain_text("Not up to date: the server wants its token")
        expect(page.get_by_role("status")).to_contain_text("Not up to date: the server does not answer")


def test_changing_a_tag_needs_access_and_our_own_page(site):
    url, form = f"{site.url}/sessions/last/tags", ("--data", "tag=planted=1")
    assert status(url, *form, "--header", "Host: rebound.test") == 401
    for header in ("Origin: https://other.test", "Origin: null", "Sec-Fetch-Site: same-site"):
        assert status(url, *form, "--header", header, *bearer(site.token)) == 403
        assert status(f"{site.url}/logout", "--data", "", "--header", header) == 403
    assert [status(url, "--data", data) for data in ("tag=novalue", "tag=a=" + "b" * 9000)] == [400, 413]
    assert fetch(f"{site.url}/api/sessions?tag=planted") == []
    assert status(url, *form) == 303
    assert len(fetch(f"{site.url}/api/sessions?tag=planted")) == 1


def test_another_address_needs_the_token_and_can_have_tls(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("192.0.2.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")

    def perform():
        succeed(["ip", "address", "add", "192.0.2.1/32", "dev", "lo"])
        with site_in(tmp_path, "--host", "0.0.0.0", "--tls-cert", tmp_path / "tls.pem") as site:
            url = site.url.replace("http://127.0.0.1", "https://192.0.2.1")
            options = "--cacert", tmp_path / "ca.pem", "--header", "Host: localhost"
            return status(url, *options), status(url, *options, *bearer(site.token))

    assert in_private_network(perform) == (401, 200)


def test_a_bad_certificate_and_an_open_token_file_are_refused(tmp_path):
    assert "--tls-cert" in refusal("serve", "--port", 0, "--tls-cert", __file__)
    load_token()
    token_path().chmod(0o644)
    assert "other users can read" in refusal("serve", "--port", 0)


def test_what_is_too_large_is_refused(site):
    assert status(f"{site.url}/login", "--data", "token=" + "x" * 10_000) == 413
    with socket.create_connection(("127.0.0.1", int(site.url.rpartition(":")[2]))) as client:
        client.sendall(b"GET / HTTP/1.1\r\nX: " + b"x" * 70_000)
        assert client.recv(12) == b"HTTP/1.1 400"
