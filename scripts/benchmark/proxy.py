"""An HTTP proxy on loopback that is as slow, and fails in the same ways, as a distant service."""

import contextlib
import random
import re
import socket
import socketserver
import threading
import time
from urllib.parse import urlsplit

UNAVAILABLE = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\n\r\n"


class Proxy(socketserver.ThreadingTCPServer):
    """Passes requests on to `url`, each after `delay` seconds. A share `faults` of them fails.

    Half of those are answered with 503. The others are carried out, and lose most of their answer.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, url: str, delay: float = 0, faults: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        parts = urlsplit(url)
        self.target = ("127.0.0.1", parts.port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}{parts.path}"
        self.delay, self.faults, self.is_down = delay, faults, False
        self.random = random.Random(1)
        self.requests: list[str] = []
        self.bytes_answered = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Connection(socketserver.StreamRequestHandler):
    server: Proxy
    disable_nagle_algorithm = True
    is_to_be_cut = False

    def pass_answers(self, upstream: socket.socket) -> None:
        buffer = memoryview(bytearray(1 << 20))
        with contextlib.suppress(OSError):
            while count := upstream.recv_into(buffer):
                self.server.bytes_answered += count
                self.connection.sendall(buffer[: count // 2 if self.is_to_be_cut else count])
                if self.is_to_be_cut:
                    break
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def handle(self) -> None:
        proxy = self.server
        with contextlib.suppress(OSError), socket.create_connection(proxy.target) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.pass_answers, args=[upstream], daemon=True).start()
            while head := self.rfile.readline():
                while (line := self.rfile.readline()).strip():
                    head += line
                length = re.search(rb"(?i)\ncontent-length: (\d+)", head)
                body = self.rfile.read(int(length[1])) if length else b""
                proxy.requests.append(head.decode())
                time.sleep(proxy.delay)
                draw = proxy.random.random()
                if proxy.is_down or draw < proxy.faults / 2:
                    self.connection.sendall(UNAVAILABLE)
                else:
                    self.is_to_be_cut = draw < proxy.faults
                    upstream.sendall(head + b"\r\n" + body)
            upstream.shutdown(socket.SHUT_RDWR)
