"""The socket on which the server listens."""

import ipaddress
import os
import socket

from ..._core import Error


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def listen(host: str, port: int, has_key: bool) -> socket.socket:
    if not 0 <= port < 2**16:
        raise Error(f"--port is {port}, but must be from 0 to 65535")
    try:
        found = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as cause:
        raise Error(f"cannot find the address {host}: {cause}") from None
    family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if not has_key and not is_loopback(str(address[0])):
        raise Error(f"other machines could reach {address[0]}, so it needs --api-key")
    try:
        listener = socket.create_server(address, family=family)
    except OSError as cause:
        reason = os.strerror(cause.errno) if os.name == "posix" and cause.errno else cause
        raise Error(f"cannot listen on {host}, port {port}: {reason}") from None
    # Connections inherit this. asyncio sets it only for sockets of its own making.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
