"""Other tools' servers, on 127.0.0.1 and for the length of a `with` block."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

SECONDS_TO_START = 600
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Client:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def send(self, path, **body):
        """The status and the text of the answer."""
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"})
        try:
            with OPENER.open(request, timeout=300) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def post(self, path, **body):
        status, text = self.send(path, **body)
        assert status == 200, text
        return json.loads(text)

    def streamed_reply(self, **body):
        status, text = self.send("/v1/chat/completions", stream=True, **body)
        assert status == 200, text
        events = [json.loads(line[6:]) for line in text.split("\n") if line.startswith("data: {")]
        return "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])

    def is_up(self):
        with suppress(OSError):
            return self.send("/health")[0] == 200


@contextmanager
def serving(module, *arguments, log, is_program=False, **variables):
    """Runs a module of this environment, or a program. It is told that there is no network."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        *(() if is_program else (sys.executable, "-m")),
        module,
        *arguments,
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    env = os.environ | {"HF_HUB_OFFLINE": "1"} | variables
    with log.open("wb") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, env=env, start_new_session=True)
    try:
        client, deadline = Client(port), time.monotonic() + SECONDS_TO_START
        while not client.is_up():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")[-6000:]
            time.sleep(0.2)
        yield client
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
