"""Records a HAR's traffic live: a client sends its requests over TLS to a server that gives its responses.

usage: python -m tests.support.replay HAR STORE

Nothing leaves loopback, whatever hosts the HAR names. Requests go one at a time, with no pauses.
"""

import argparse
import sys
import tempfile

from tests.support import replay_client
from tests.support.product import bare_environment, recording, succeed
from tests.support.replay_client import body_of, headers_of, read_entries
from tests.support.scripted_model import pieces
from witty_insight.demo.loopback import LoopbackResponse, serve_https


def replay(har, db):
    entries = iter(read_entries(har))

    def answer(request):
        entry = next(entries)
        assert request.body == body_of(entry["request"].get("postData", {}))
        response = entry["response"]
        body = body_of(response["content"])
        streamed = "event-stream" in response["content"].get("mimeType", "")
        return LoopbackResponse(
            headers_of(response), pieces(body, 97) if streamed else body, response["status"]
        )

    with tempfile.TemporaryDirectory() as home, serve_https(answer) as endpoint:
        client = [sys.executable, replay_client.__file__, har, endpoint.port]
        return succeed(
            recording(db, client), env=bare_environment(home, SSL_CERT_FILE=endpoint.authority_file)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Record a HAR's traffic through the kernel into a store.")
    parser.add_argument("har")
    parser.add_argument("store")
    arguments = parser.parse_args()
    sys.stderr.write(replay(arguments.har, arguments.store).stderr)
