"""Source locations of ops, and errors that point at them.

An op's location is a file range, perhaps inside a name location that holds the author's name for the value.
"""

from mlir import ir

from tilewright.core.errors import CompileError, Note, SourceSpan


def location_of(span: SourceSpan, name: str | None = None) -> ir.Location:
    location = ir.Location.file(span.file, span.line, span.column, span.line, max(span.column, span.end_column))
    return ir.Location.name(name, location) if name else location


def span_of(location: ir.Location) -> SourceSpan | None:
    if location.is_a_file():
        return SourceSpan(location.filename, location.start_line, location.start_col, location.end_col)
    if location.is_a_name():
        return span_of(location.child_loc)
    if location.is_a_callsite():
        return span_of(location.callee)
    if location.is_a_fused():
        return next(filter(None, map(span_of, location.locations)), None)
    return None


def name_of(location: ir.Location) -> str | None:
    return location.name_str if location.is_a_name() else None


def renamed(location: ir.Location, name: str) -> ir.Location:
    return ir.Location.name(name, location.child_loc if location.is_a_name() else location)


def note_at(op: ir.OpView, text: str) -> Note:
    return Note(text, span_of(op.location))


def error_at(op: ir.OpView, message: str, *notes: Note | str, help: str | None = None) -> CompileError:
    listed = [note if isinstance(note, Note) else Note(note) for note in notes]
    return CompileError(message, span_of(op.location), notes=listed, help=help)
