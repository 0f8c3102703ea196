"""4-bit codes, packed so that they unpack cheaply into an MMA's operand. These functions run in kernels.

32 codes are four words. Code 8j + 2t + e lies in word t, at bit 4j + 16e. So word t holds what one thread gives to the
tensor cores, and one shift and one mask leave two neighbours in the halves of a register.
"""

import tilewright as tw

# Where two bf16 numbers have the sign and the three other bits of an e2m1 value.
_SIGN_AND_LOW_BITS, _HIGH_BIT = 0x80C080C0, 0x01000100
_E2M1_BITS = _SIGN_AND_LOW_BITS | _HIGH_BIT


def nibble_pairs(words: tw.Tile, high_bits: int = 0) -> tw.Tile:
    """From (rows, blocks, 4) words to (rows, blocks, 16), whose halves each hold a code under `high_bits`."""
    shifted = words[:, :, None, :] >> (4 * tw.arange(4).to(tw.uint32))[:, None]
    # (a & b) | c. With two constants, ptxas would make two instructions of it.
    text = f"lop3.b32 $0, $1, 0x000F000F, {high_bits * 0x10001:#x}, 0xEA;"
    pairs: tw.Tile = tw.inline_ptx(text, shifted, dtype=tw.uint32)
    return pairs.reshape(*words.shape[:2], 16)


def unpack_nibbles(words: tw.Tile) -> tw.Tile:
    """From (rows, blocks, 4) words to (rows, blocks, 32) codes, from 0 to 15."""
    return nibble_pairs(words).view(tw.uint16)


def pack_nibbles(codes: tw.Tile) -> tw.Tile:
    """The inverse of `unpack_nibbles`."""
    pairs = codes.to(tw.uint16).view(tw.uint32).reshape(*codes.shape[:2], 4, 4)
    return tw.sum(pairs << (4 * tw.arange(4).to(tw.uint32))[:, None], 2)


def e2m1_pairs(words: tw.Tile) -> tw.Tile:
    """From (rows, blocks, 4) words to (rows, blocks, 16), whose halves are the bf16 of an e2m1 value over 2^126.

    Such codes are not kept in nibbles. Their bits lie so that all but the last pair need one shift at most, and a mask.
    """
    last = words << 6 & _SIGN_AND_LOW_BITS | words >> 2 & _HIGH_BIT
    pairs = [each & _E2M1_BITS for each in (words, words << 4, words >> 6 | words << 26)]
    return tw.stack([*pairs, last], 2).reshape(*words.shape[:2], 16)


def unpack_e2m1(words: tw.Tile) -> tw.Tile:
    """As `unpack_nibbles`."""
    bits = e2m1_pairs(words).view(tw.uint16)
    return bits >> 6 & 7 | bits >> 12


def pack_e2m1(codes: tw.Tile) -> tw.Tile:
    """The inverse of `unpack_e2m1`."""
    pairs = (codes.to(tw.uint16).view(tw.uint32) * 0x1040 & _E2M1_BITS).reshape(*codes.shape[:2], 4, 4)
    first, second, third, last = (pairs[:, :, at] for at in range(4))
    return first | second >> 4 | third << 6 | third >> 26 | (last & _SIGN_AND_LOW_BITS) >> 6 | (last & _HIGH_BIT) << 2
