"""Writes the files that commands produce, without harming what the user already has.

- A whole file is written beside its place and then renamed, so a crash or a full disk leaves the earlier one.
- A file that grows gains whole lines only.
- No output may be a file that the same command reads, or another of its outputs.
"""

import json
import mmap
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from stream_blr.errors import Failure, UsageError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Give a stream whose content takes the file's place, all at once, if the block ends without an error."""
    if is_device(path):
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()  # A link stays a link.
    draft = _draft_beside(target)
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    """Replace the file with this content, or fail and leave it as it was."""
    try:
        with replacing(path) as stream:
            stream.write(content)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}. Any earlier file is left as it was.") from None


def append_lines(path: Path, lines: bytes) -> None:
    """Add lines to a regular file and flush them to disk, or fail and leave the file as it was."""
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("a+b") as stream:
            stream.seek(max(0, size - 1))
            if stream.read(1) not in (b"", b"\n"):
                stream.write(b"\n")
            stream.write(lines)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        os.truncate(path, size)
        raise Failure(f"cannot write {path}: {error.strerror}. Its earlier records stand.") from None


def drop_torn_json_line(path: Path) -> None:
    """Cut off the half line that a kill may leave. No checkpoint has followed it, so its row is written again."""
    with path.open("r+b") as stream:
        with mmap.mmap(stream.fileno(), 0) as content:
            start = content.rfind(b"\n") + 1
            last_line = content[start:]
        try:
            json.loads(last_line or b"{}")
        except ValueError:
            stream.truncate(start)


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Refuse, before any work is done, an output that cannot be written or that the command also uses.

    `outputs` has each path under the words that a message calls it by. An input of `-` is standard input.
    """
    used = [Path("/dev/stdin" if each == "-" else each) for each in inputs if each]
    standard_output = Path("/dev/stdout")
    for label, path in outputs.items():
        if path is None or is_device(path):
            continue
        if any(_is_same_file(path, other) for other in used):
            raise UsageError(f"the {label} would overwrite {path}, which this run uses")
        _check_writable(label, path)
        used.append(path)
    for path in used:
        if path.is_file() and _is_same_file(path, standard_output):
            raise UsageError(f"standard output is redirected to {path}, which this run uses")


def is_device(path: Path) -> bool:
    """Say whether the path is a pipe, a terminal or one of the process's own streams, which cannot be replaced."""
    is_own_stream = path.parent in (Path("/dev"), Path("/dev/fd"))
    return path.exists() and not path.is_dir() and (is_own_stream or not path.is_file())


def _is_same_file(one: Path, other: Path) -> bool:
    """Say whether two paths lead to one file, or would once it is written."""
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()


def _draft_beside(target: Path) -> Path:
    """Return an unused name in the target's folder, from where a rename is atomic."""
    return target.with_name(f".stream-blr-{uuid.uuid4().hex}.part")


def _check_writable(label: str, path: Path) -> None:
    """Raise UsageError unless both the file and a draft beside it can be written. This changes no content."""
    try:
        if path.exists():
            path.open("ab").close()
        draft = _draft_beside(path.resolve())
        draft.touch()
        draft.unlink()
    except OSError as error:
        raise UsageError(f"cannot write the {label} {path}: {error.strerror}") from None
