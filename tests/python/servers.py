"""A server in a process of its own, on loopback."""

import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import openai

COMMAND = [sys.executable, "-m", "pumice.llm.serve"]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, process, log, key):
        self.process, self.log = process, log.read_text
        wait_until(lambda: "serving" in self.log() or process.poll() is not None, 900)
        found = re.search(r"serving \S+ at (http://127\.0\.0\.1:(\d+)/v1)", self.log())
        assert found, self.log()
        self.port = int(found[2])
        self.client = openai.OpenAI(base_url=found[1], api_key=key or "none", max_retries=0)
        self.headers = {"Content-Type": "application/json"}
        if key:
            self.headers["Authorization"] = f"Bearer {key}"

    def send(self, body, path="/v1/chat/completions", method="POST", headers=()):
        """Returns the connection, with the response unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, path, data, self.headers | dict(headers))
        return connection

    def ask(self, *arguments, **options):
        """The status and the JSON of the response."""
        connection = self.send(*arguments, **options)
        try:
            response = connection.getresponse()
            return response.status, json.loads(response.read())
        finally:
            connection.close()

    def sequences(self):
        return self.ask(None, "/health", "GET")[1]["sequences"]


@contextmanager
def serving(model, *flags, key=None, command=COMMAND):
    flags = [*map(str, flags), *(["--api-key", key] if key else [])]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        process = subprocess.Popen([*command, model, "--port", "0", *flags], stdout=log, stderr=log)
        try:
            server = Server(process, Path(log.name), key)
            with server.client:
                yield server
        finally:
            process.kill()
            process.wait()
