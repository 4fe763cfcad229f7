"""Messages between the runner and a tracer, over a Unix socket."""

import _socket  # `socket` itself takes as long to import as the tracer takes to start.
import marshal
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SIZE, _DESCRIPTOR = struct.Struct("Q"), struct.Struct("i")


class Channel:
    def __init__(self, socket: _socket.socket) -> None:
        self._socket = socket
        self.fileno, self.close = socket.fileno, socket.close

    @classmethod
    def pair(cls) -> "tuple[Channel, Channel]":
        one, other = _socket.socketpair()
        return cls(one), cls(other)

    @classmethod
    def inherited(cls, descriptor: int) -> "Channel":
        os.set_inheritable(descriptor, False)
        return cls(_socket.socket(fileno=descriptor))

    def send(self, *message: "Any", descriptor: int | None = None) -> None:
        data = marshal.dumps(message)
        passed = [] if descriptor is None else [_DESCRIPTOR.pack(descriptor)]
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, number) for number in passed]
        sent = self._socket.sendmsg([_SIZE.pack(len(data)), data], rights) - _SIZE.size
        if sent < len(data):
            self._socket.sendall(data[sent:])

    def receive(self) -> "tuple[Any, ...]":
        """The next message, with any passed descriptor as its last item. Empty once the peer has closed."""
        try:
            room = _socket.CMSG_SPACE(_DESCRIPTOR.size)
            head, rights, _, _ = self._socket.recvmsg(_SIZE.size, room, _socket.MSG_CMSG_CLOEXEC)
            left, pieces = _SIZE.unpack(head)[0] if head else 0, []
            while left and (piece := self._socket.recv(min(left, 2**20))):
                left -= len(piece)
                pieces.append(piece)
        except ConnectionError:
            return ()
        if left or not pieces:
            return ()
        return (*marshal.loads(b"".join(pieces)), *(_DESCRIPTOR.unpack(data)[0] for _, _, data in rights))
