"""Undoes the compression of a body."""

import zlib
from collections.abc import Callable, Iterator, Sequence

# Decoding in steps bounds a decompression bomb, and keeps what came before any damage.
_INPUT_STEP = 4096
_ZSTD_INPUT_STEP = 256  # Four bytes of it can stand for 128 KB.
_OUTPUT_STEP = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"


class _BadEncoding(Exception):
    """Stands for the errors of libraries that are imported only when needed."""


def _inflate(data: bytes, window_bits: int) -> Iterator[bytes]:
    """Inflates in steps. Data that stops early is no error, since a client may abandon a response."""
    inflater = zlib.decompressobj(window_bits)
    position = 0
    while position < len(data):
        step = data[position : position + _INPUT_STEP]
        yield inflater.decompress(step)
        position += len(step) - len(inflater.unused_data)
        if inflater.eof:
            # Another gzip member may follow; clients ignore anything else.
            if not data.startswith(_GZIP_MAGIC, position):
                return
            inflater = zlib.decompressobj(window_bits)


def _gzip(data: bytes) -> Iterator[bytes]:
    return _inflate(data, 16 + zlib.MAX_WBITS)


def _deflate(data: bytes) -> Iterator[bytes]:
    # The standard asks for a zlib wrapper, which some servers leave out (RFC 9110, 8.4.1.2).
    wrapped = data[0] & 0x0F == zlib.DEFLATED and int.from_bytes(data[:2]) % 31 == 0
    return _inflate(data, zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)


def _brotli(data: bytes) -> Iterator[bytes]:
    import brotli

    decoder = brotli.Decompressor()
    try:
        for position in range(0, len(data), _INPUT_STEP):
            step = data[position : position + _INPUT_STEP]
            while piece := decoder.process(step, output_buffer_limit=_OUTPUT_STEP):
                yield piece
                if decoder.is_finished():
                    return
                step = b""
    except brotli.error as error:
        raise _BadEncoding from error


def _zstd(data: bytes) -> Iterator[bytes]:
    import zstandard

    decoder = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
    try:
        for position in range(0, len(data), _ZSTD_INPUT_STEP):
            yield decoder.decompress(data[position : position + _ZSTD_INPUT_STEP])
    except zstandard.ZstdError as error:
        raise _BadEncoding from error


_DECODERS: dict[str, Callable[[bytes], Iterator[bytes]]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}


def decode(data: bytes, codings: Sequence[str], limit: int) -> tuple[bytes, str | None]:
    """As much of a body as can be decoded, and what was wrong with it, if anything.

    `codings` are in the order in which they were applied. Bytes that are still encoded are never returned,
    because redaction could not see into them.
    """
    fault = None
    for coding in reversed(codings):
        if not data:
            break
        if coding not in _DECODERS:
            return b"", f"is in the encoding {coding[:40]!r}, which cannot be read"
        decoded = bytearray()
        try:
            for piece in _DECODERS[coding](data):
                decoded += piece
                if len(decoded) > limit:
                    del decoded[limit:]
                    fault = f"was cut at the limit of {limit:,} decompressed bytes"
                    break
        except (zlib.error, _BadEncoding):
            fault = f"has damaged {coding} data"
        data = bytes(decoded)
    return data, fault
