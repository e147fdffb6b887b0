"""Just enough HTTP/2 for one gRPC stream at a time.

The simulated proxies share the machine with the server, and with grpcio they would cost as much CPU as it does.
"""

import asyncio
import struct

import hpack

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM = ACK = 1
END_HEADERS = 4
ENABLE_PUSH, INITIAL_WINDOW_SIZE = 2, 4
DEFAULT_WINDOW, MAX_FRAME, OUR_WINDOW = 65_535, 16_384, 2**24
_FRAME_HEADER = struct.Struct(">IBI")  # The length and the type share the first word.


def _frame(kind, flags, stream, payload=b""):
    return _FRAME_HEADER.pack(len(payload) << 8 | kind, flags, stream) + payload


def _widen(stream, amount):
    return _frame(WINDOW_UPDATE, 0, stream, amount.to_bytes(4))


class GrpcConnection(asyncio.Protocol):
    def __init__(self, on_message):
        self.is_open = False
        self._on_message = on_message
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self._stream, self._ended = -1, None
        self._unread, self._header_blocks = b"", []
        self._pieces, self._pieces_size, self._needed = [], 0, 5  # Of the message that is arriving.
        self._unsent, self._frames = bytearray(), []
        self._initial_window = self._window = self._stream_window = DEFAULT_WINDOW
        self._taken = 0

    def call(self, headers, first_message):
        """Opens a stream. The future gets the reason why it ended."""
        self._stream += 2
        self._stream_window, self._ended = self._initial_window, asyncio.get_running_loop().create_future()
        self._pieces, self._pieces_size, self._needed = [], 0, 5
        self._unsent.clear()
        self._frames.append(_frame(HEADERS, END_HEADERS, self._stream, self._encoder.encode(headers, huffman=False)))
        self.send(first_message)
        self._flush()
        return self._ended

    def send(self, message):
        """For use in `on_message`: all that answers one read leaves in one write."""
        self._unsent += len(message).to_bytes(5) + message

    def close(self):
        self._transport.abort()

    def connection_made(self, transport):
        self._transport, self.is_open = transport, True
        settings = _frame(SETTINGS, 0, 0, struct.pack(">HIHI", ENABLE_PUSH, 0, INITIAL_WINDOW_SIZE, OUR_WINDOW))
        self._frames += [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", settings, _widen(0, OUR_WINDOW - DEFAULT_WINDOW)]

    def connection_lost(self, error):
        self.is_open = False
        self._end(f"the connection closed: {error}")

    def data_received(self, data):
        data, at = memoryview(self._unread + data), 0
        while at + 9 <= len(data):
            word, flags, stream = _FRAME_HEADER.unpack_from(data, at)
            if (end := at + 9 + (word >> 8)) > len(data):
                break
            if word & 255 == DATA:
                self._take_data(stream, data[at + 9 : end])
            else:
                self._take_control(word & 255, flags, stream, bytes(data[at + 9 : end]))
            at = end
        self._unread = bytes(data[at:])
        self._flush()

    def _take_data(self, stream, payload):
        self._taken += len(payload)
        if self._taken > OUR_WINDOW // 2:
            self._frames += [_widen(0, self._taken), _widen(self._stream, self._taken)]
            self._taken = 0
        if stream != self._stream:
            return
        self._pieces.append(payload)
        self._pieces_size += len(payload)
        while self._pieces_size >= self._needed:  # A large message is copied once, when it is whole.
            joined = b"".join(self._pieces)
            end = 5 + int.from_bytes(joined[1:5])
            if end > len(joined):
                self._pieces, self._needed = [joined], end
            else:
                self._pieces, self._pieces_size, self._needed = [joined[end:]], len(joined) - end, 5
                self._on_message(joined[5:end])

    def _take_control(self, kind, flags, stream, payload):
        if kind == PING and not flags & ACK:
            self._frames.append(_frame(PING, ACK, 0, payload))
        elif kind == WINDOW_UPDATE and stream == 0:
            self._window += int.from_bytes(payload)
        elif kind == WINDOW_UPDATE and stream == self._stream:
            self._stream_window += int.from_bytes(payload)
        elif kind == SETTINGS and not flags & ACK:
            window = dict(struct.iter_unpack(">HI", payload)).get(INITIAL_WINDOW_SIZE, self._initial_window)
            self._stream_window += window - self._initial_window
            self._initial_window = window
            self._frames.append(_frame(SETTINGS, ACK, 0))
        elif kind in (HEADERS, CONTINUATION):
            self._header_blocks.append(payload)
            if flags & END_STREAM:  # Headers are worth decoding only for the reason in the trailers.
                trailers = dict([self._decoder.decode(block) for block in self._header_blocks][-1])
                self._header_blocks.clear()
                self._end(f"status {trailers.get('grpc-status')}: {trailers.get('grpc-message')}")
        elif kind == RST_STREAM and stream == self._stream:
            self._end("the stream was reset")
        elif kind == GOAWAY:
            self.close()

    def _end(self, reason):
        self._unsent.clear()
        if self._ended and not self._ended.done():
            self._ended.set_result(reason)

    def _flush(self):
        while self._unsent and (size := min(len(self._unsent), MAX_FRAME, self._window, self._stream_window)) > 0:
            self._frames.append(_frame(DATA, 0, self._stream, self._unsent[:size]))
            del self._unsent[:size]
            self._window -= size
            self._stream_window -= size
        if self._frames and not self._transport.is_closing():
            self._transport.write(b"".join(self._frames))
        self._frames.clear()
