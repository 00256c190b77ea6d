"""hard_client.py URL SCENE"""

import json
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection

url, scene = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE


def send(method, path, body=None):
    connection = HTTPSConnection(url.removeprefix("https://"), context=context)
    connection.request(method, path, body)
    return connection, connection.getresponse()


def ask(text):
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": text}]}
    return send("POST", "/v1/chat/completions", json.dumps(body))


def download():
    _, response = send("GET", "/weights")
    print(sum(iter(lambda: len(response.read(1 << 20)), 0)))


if scene == "download":
    (downloading := threading.Thread(target=download)).start()
    for number in range(50):
        ask(f"call {number}")[1].read()
    downloading.join()
elif scene == "concurrent":
    with ThreadPoolExecutor(200) as pool:
        list(pool.map(lambda number: ask(f"call {number} " * 60)[1].read(), range(200)))
elif scene == "burst":
    text, all_connected = sys.stdin.read(), threading.Barrier(8)

    def ask_at_once(number):
        body = json.dumps(
            {"model": "m", "messages": [{"role": "user", "content": f"{number} {text}"}]}
        ).encode()
        connection = HTTPSConnection(url.removeprefix("https://"), context=context)
        connection.connect()
        all_connected.wait()
        connection.request("POST", "/v1/chat/completions", body)
        connection.getresponse().read()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask_at_once, range(8)))
elif scene == "abandon":
    connection, response = ask("one two three four")
    while b"WO" not in response.readline():
        pass
    response.close()
    connection.close()
else:
    ask(sys.stdin.read())[1].read()
