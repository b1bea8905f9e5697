"""Mark a folder whose latest run has not written its table, so that no gate passes on an earlier one."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from llmeval.errors import InputError
from llmeval.scores.formats.files import RUN_TABLE

MARK = "run.unfinished"


@contextmanager
def marked_unfinished(folder: Path) -> Iterator[None]:
    """The mark stays unless the block ends without an error."""
    mark = folder / MARK
    try:
        mark.touch()
    except OSError as error:
        raise InputError(f"Cannot write {mark}: {error.strerror}. Use another folder.") from None
    if mark.stat().st_size:
        raise InputError(f"{mark} is not a file that a run wrote. Move it, or use another folder.")
    yield
    mark.unlink(missing_ok=True)


def require_finished(sources: object) -> None:
    """Refuse a marked folder among the sources. A table that is named by its file is meant as it is."""
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, str | PathLike) and ((folder := Path(source).expanduser()) / MARK).exists():
            earlier = f", or name {folder / RUN_TABLE} to use the table of an earlier run on purpose"
            raise InputError(
                f"The latest run into {folder} has not finished. Repeat it or wait for it"
                f"{earlier if (folder / RUN_TABLE).exists() else ''}."
            )
