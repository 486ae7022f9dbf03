"""Packs a `Chain` for native/chain.cpp."""

import struct
from collections.abc import Callable

from gpublas._backends.base import (
    FROM_PRODUCT,
    GEMM_HEAD,
    MAX_CHAIN_HEAD_BYTES,
    MAX_LINKS,
    MAX_RANK,
    TYPES,
    Chain,
)

_MAX_OPERANDS = 7  # as in native/operands.h
_PRODUCT_WORDS = 32
_SLOT = struct.Struct(f"3q{MAX_RANK}q")
_LINK_BYTES = 16 + _MAX_OPERANDS * _SLOT.size


def chainTail(chain: Chain, addressOf: Callable[[str], int]) -> bytes:
    """What follows the head in a `Chain` struct. `addressOf` finds an exported name."""
    links, first = b"", GEMM_HEAD.size // 8 if chain.product else 0
    for number, (kernel, strides, sources, stored) in enumerate(chain.links):
        link = struct.pack("Pq", addressOf(f"{kernel.functor}_{kernel.type}_loop"), first + len(kernel.operands))
        for k, source in enumerate((None if stored else number, *sources)):
            address = 0 if source == FROM_PRODUCT else first + k
            handedOn = -1 if source in (None, FROM_PRODUCT) else source
            link += _SLOT.pack(TYPES.index(kernel.operands[k]), handedOn, address, *_padded(strides[k], 0))
        links += link.ljust(_LINK_BYTES, b"\0")
        first += kernel.headBytes // 8
    space = struct.pack(f"2q{MAX_RANK}q", len(chain.links), len(chain.sizes), *_padded(chain.sizes, 1))
    return bytes(MAX_CHAIN_HEAD_BYTES - chain.headBytes) + space + links.ljust(MAX_LINKS * _LINK_BYTES, b"\0")


def productTail(function: int, rows: int, tail: bytes) -> bytes:
    """What follows the chain in a `ProductChain`, from the address of the product's function and its own tail."""
    return struct.pack("P3q", function, rows, GEMM_HEAD.size // 8, len(tail) // 8) + tail.ljust(
        8 * _PRODUCT_WORDS, b"\0"
    )


def _padded(values: tuple[int, ...], filler: int) -> tuple[int, ...]:
    return values + (filler,) * (MAX_RANK - len(values))
