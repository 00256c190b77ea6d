"""An agent in the manner of Codex: the first launch leaves a daemon, which makes the calls of every launch.

`daemon.py URL QUERY` hands the query over, and prints the daemon's pid once it is answered. The query `none` makes
no call, and `quit` ends the daemon. For `slow`, the launch returns once the request is sent.
"""

import http.client
import json
import os
import socket
import subprocess
import sys
from base64 import b64encode
from urllib.parse import urlsplit
from urllib.request import getproxies

ADDRESS = "daemon.sock"


def ask(url, query, sent):
    server = urlsplit(getproxies().get("http", url))
    headers = {"content-type": "application/json"}
    if server.password:
        headers["proxy-authorization"] = (
            f"Basic {b64encode(f'{server.username}:{server.password}'.encode()).decode()}"
        )
    connection = http.client.HTTPConnection(server.hostname, server.port)
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": query}]})
    connection.request("POST", url if server.password else urlsplit(url).path, body, headers)
    sent()
    connection.getresponse().read()
    connection.close()


def serve(url):
    listener = socket.socket(fileno=0)
    while True:
        with listener.accept()[0] as launch:
            launch.sendall(b"%d" % os.getpid())
            query = launch.recv(99).decode()
            if query == "quit":
                return
            if query != "none":
                ask(url, query, launch.close if query == "slow" else lambda: None)


def hand_over(url, query):
    with socket.socket(socket.AF_UNIX) as line:
        if line.connect_ex(ADDRESS):
            with socket.create_server(ADDRESS, family=socket.AF_UNIX) as listener:
                words = [sys.executable, __file__, url]
                quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                subprocess.Popen(words, stdin=listener, start_new_session=True, **quiet)
            line.connect(ADDRESS)
        line.sendall(query.encode())
        print(line.makefile().read())


if __name__ == "__main__":
    (hand_over if sys.argv[2:] else serve)(*sys.argv[1:])
