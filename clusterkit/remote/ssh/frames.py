"""What a command and a keeper say to each other, over one Unix socket for each pipe."""

import socket
import struct
from enum import IntEnum

from clusterkit.remote.link import CHUNK

_HEADER = struct.Struct(">BI")


class Kind(IntEnum):
    # A command's first frame
    HELLO = 1  # its token; this socket stays open for as long as the command lives
    OPEN = 2  # a request, as JSON
    QUIT = 3
    # Its later ones
    INPUT = 4
    END_OF_INPUT = 5
    KEEP = 6  # the mark of the idle shell at the pipe's end
    # The keeper's answer
    READY = 7  # the mark of the shell that was kept, or nothing for a new pipe
    FAILED = 8  # the error's class and its text
    DO_IT_YOURSELF = 9  # as when there is a question to ask about a host key
    USE_SSH_BINARY = 10
    # Its later frames
    STDOUT = 11
    STDERR = 12
    END_OF_OUTPUT = 13
    STATUS = 14


def frame(kind: Kind, data: bytes = b"") -> bytes:
    return _HEADER.pack(kind, len(data)) + data


class FrameReader:
    def __init__(self, sock: socket.socket) -> None:
        self._socket, self._buffer = sock, bytearray()

    def receive(self) -> bool:
        """Wait for more bytes, and return whether the other end is still there."""
        try:
            data = self._socket.recv(CHUNK)
        except ConnectionError:
            return False
        self._buffer += data
        return bool(data)

    def take(self) -> tuple[int, bytes] | None:
        """Return the next frame, if it has come whole."""
        if len(self._buffer) < _HEADER.size:
            return None
        kind, length = _HEADER.unpack_from(self._buffer)
        end = _HEADER.size + length
        if len(self._buffer) < end:
            return None
        data = bytes(self._buffer[_HEADER.size : end])
        del self._buffer[:end]
        return kind, data

    def next(self) -> tuple[int, bytes] | None:
        """Wait for the next frame. None if the other end has gone."""
        while not (found := self.take()) and self.receive():
            pass
        return found
