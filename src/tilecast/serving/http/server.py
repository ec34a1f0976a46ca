"""The socket, and uvicorn on it."""

import ipaddress
import socket

import uvicorn
from starlette.types import ASGIApp

from tilecast.errors import ResourceError, first_line

_BACKLOG = 2048
_KEEP_ALIVE = 75  # seconds; longer than a client's or a load balancer's, so that they close first


class Server:
    """It takes its port when it is made, so that a clash shows before any model compiles."""

    def __init__(self, host: str, port: int) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        except (OSError, OverflowError, TypeError) as error:
            problem = f"cannot listen on {host!r}, port {port}: {first_line(error)}"
            raise ResourceError(problem, fix="give another --host or --port") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        address, port = self._socket.getsockname()[:2]
        self.is_private = ipaddress.ip_address(address).is_loopback
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self._uvicorn: uvicorn.Server | None = None
        self._is_stopped = False

    def run(self, application: ASGIApp) -> None:
        """Until `stop`, SIGTERM or SIGINT, and then until the requests in hand have finished."""
        config = uvicorn.Config(
            application,
            http="h11",  # httptools is quicker, but takes headers of any size
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE,
        )
        self._uvicorn = uvicorn.Server(config)
        if not self._is_stopped:
            self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._is_stopped = True
        if self._uvicorn:
            self._uvicorn.should_exit = True

    def close(self) -> None:
        self._socket.close()
