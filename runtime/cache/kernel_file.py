"""The file that holds a compiled kernel, in the cache and for shipping.

It is a line that names the format and its version, a line with the SHA-256 of the rest, and then gzipped JSON.
"""

import base64
import dataclasses
import gzip
import hashlib
import json
import os
import secrets
import zlib
from pathlib import Path
from typing import Any

from tilewright.core.binary import Binary, LoopUse, PlacedBuffer, Report, RingUse, UnitUse, WarpRole
from tilewright.core.errors import Note, SourceSpan
from tilewright.core.files import writing
from tilewright.core.launch import Launch

_MAGIC = b"tilewright kernel "
_VERSION = 1


def write_kernel(path: Path, binary: Binary) -> None:
    fields = {
        "source": binary.source,
        "ptx": binary.ptx,
        "cubin": base64.b64encode(binary.cubin).decode(),
        "launch": binary.launch.to_json(),
        "report": dataclasses.asdict(binary.report),
    }
    body = gzip.compress(json.dumps(fields).encode(), compresslevel=3, mtime=0)
    write_atomically(path, b"%s%d\n%s\n%s" % (_MAGIC, _VERSION, hashlib.sha256(body).hexdigest().encode(), body))


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, never a part, however many processes write."""
    partial = path.parent / f".{secrets.token_hex(8)}.partial"
    with writing(path):
        try:
            partial.write_bytes(data)
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def is_saved_kernel(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def read_kernel(path: Path) -> Binary:
    header, digest, body = [*path.read_bytes().split(b"\n", 2), b"", b""][:3]
    version = header.removeprefix(_MAGIC)
    if not header.startswith(_MAGIC) or not version.isdigit() or len(version) > 9:
        raise ValueError(f"{path} is not a saved Tilewright kernel, or its start is damaged")
    if int(version) > _VERSION:
        raise ValueError(
            f"{path} has format version {int(version)}, newer than the version {_VERSION} that this release reads; "
            "upgrade Tilewright"
        )
    if int(version) < 1 or hashlib.sha256(body).hexdigest().encode() != digest:
        raise ValueError(f"{path} is damaged: its contents do not match their checksum")
    try:
        fields = json.loads(gzip.decompress(body))
        cubin, launch = base64.b64decode(fields["cubin"]), Launch.from_json(fields["launch"])
        return Binary(fields["source"], fields["ptx"], cubin, launch, _report(fields["report"]))
    except (ValueError, TypeError, KeyError, EOFError, OSError, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is from a newer release: {error!r}") from None


def _report(fields: dict[str, Any]) -> Report:
    def located(entry: dict[str, Any]) -> dict[str, Any]:
        return entry | {"span": entry["span"] and SourceSpan(**entry["span"])}

    def units(loop: dict[str, Any]) -> tuple[UnitUse, ...]:
        return tuple(UnitUse(unit["name"], tuple(map(tuple, unit["spans"]))) for unit in loop["units"])

    nested: dict[str, Any] = {
        "remarks": tuple(Note(**located(note)) for note in fields["remarks"]),
        "buffers": tuple(PlacedBuffer(**located(buffer)) for buffer in fields["buffers"]),
        "tmem_regions": tuple(fields["tmem_regions"]),
        "roles": tuple(WarpRole(**role) for role in fields["roles"]),
        "rings": tuple(RingUse(**ring | {"buffers": tuple(ring["buffers"])}) for ring in fields["rings"]),
        "loops": tuple(LoopUse(**dict[str, Any](located(loop), units=units(loop))) for loop in fields.get("loops", ())),
    }
    return Report(**fields | nested)
