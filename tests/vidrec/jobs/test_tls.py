import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Security

from vidrec.jobs import tls


def create_tls_socket_pair(security):
    """Return a connected server socket and client socket."""
    server_context = security.get_listen_args("scheduler")["ssl_context"]
    client_context = security.get_connection_args("worker")["ssl_context"]
    server_socket, client_socket = socket.socketpair()
    with ThreadPoolExecutor(1) as executor:
        client_future = executor.submit(client_context.wrap_socket, client_socket)
        return server_context.wrap_socket(server_socket, server_side=True), client_future.result()


def test_broken_connection_leaves_other_connections_open():
    tls.dask_setup()
    security = Security.temporary()
    broken_socket, closed_peer = create_tls_socket_pair(security)
    open_socket, open_peer = create_tls_socket_pair(security)
    closed_peer.close()
    open_socket.settimeout(0)
    with broken_socket, open_socket, open_peer:
        with pytest.raises(OSError):
            broken_socket.send(b"data")
        with pytest.raises(ssl.SSLWantReadError):
            open_socket.recv(1)
