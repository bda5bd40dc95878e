"""An engine's HTTP server on the loopback address."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import AbstractContextManager, closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from typing import IO, Any

HOST = "127.0.0.1"


def flags(options: dict[str, Any]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}={json.dumps(value) if isinstance(value, dict) else value}"
        for name, value in options.items()
    ]


class Server(AbstractContextManager["Server"]):
    """Starts in the background. `words` are a Python module and its arguments."""

    def __init__(
        self, words: list[str], environment: dict[str, str], log: IO[str] = sys.stderr
    ) -> None:
        with socket.create_server((HOST, 0)) as free:
            self.port: int = free.getsockname()[1]
        command = [sys.executable, "-m", *words, *flags({"host": HOST, "port": self.port})]
        self._process = subprocess.Popen(
            command, env=os.environ | environment, stdout=log, stderr=log
        )

    def wait_until_ready(self) -> None:
        while self._process.poll() is None:
            with suppress(ConnectionError), closing(HTTPConnection(HOST, self.port)) as link:
                link.request("GET", "/health")
                if link.getresponse().status == HTTPStatus.OK:
                    return
            time.sleep(0.2)
        raise RuntimeError(f"the server ended with status {self._process.returncode}")

    def post(self, path: str, request: dict[str, Any]) -> Any:
        with closing(HTTPConnection(HOST, self.port)) as link:
            link.request("POST", path, json.dumps(request), {"Content-Type": "application/json"})
            response = link.getresponse()
            if response.status != HTTPStatus.OK:
                raise RuntimeError(f"{path} answered {response.status}: {response.read()!r}")
            return json.load(response)

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.wait()
