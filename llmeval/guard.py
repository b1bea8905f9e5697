"""Keep a change to a file from losing what the file holds."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from llmeval.databases import refuse_database
from llmeval.errors import InputError

# Another command may need minutes to rewrite a table of millions of rows.
_WAIT_SECONDS = 600
_WRITE_BITS = 0o222


@contextmanager
def locked(*paths: Path) -> Iterator[None]:
    """Wait until no other command is changing these files, and keep the others out.

    Hold it from reading a file to replacing it. One thread may take it again, and the system frees it when
    its process dies. A read-only file is refused.
    """
    with ExitStack() as locks:
        # Two commands that lock in one order cannot wait for each other.
        for target, path in sorted({given.expanduser().resolve(): given for given in paths}.items()):
            require_writable(path)
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                locks.enter_context(holding(target.with_name(f".{target.name}.lock")))
            except TimeoutError:
                raise InputError(f"Another command is changing {path}. Try again when it is done.") from None
            except OSError as error:
                raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
        yield


@contextmanager
def holding(path: Path, wait: float = _WAIT_SECONDS) -> Iterator[None]:
    """Lock a file that is removed afterwards, so that none is left in the user's folder."""
    from filelock import FileLock

    lock = FileLock(path, is_singleton=True)
    while True:
        with path.open("a") as before, lock.acquire(wait):
            try:
                # A lock on the file that its last holder removed would keep nobody out.
                if not os.path.samestat(os.fstat(before.fileno()), path.stat()):
                    continue
            except FileNotFoundError:
                continue
            before.close()
            try:
                yield
            finally:
                if lock.lock_counter == 1:
                    with suppress(OSError):
                        path.unlink()
            return


def require_writable(path: Path) -> None:
    """Refuse a read-only file, which renaming another over it would replace all the same."""
    file = path.expanduser()
    if file.is_file() and not (file.stat().st_mode & _WRITE_BITS and os.access(file, os.W_OK)):
        raise InputError(f"{path} is read-only, so it stays. Make it writable, or write to another file.")


def require_replaceable(path: Path, problem: str, disposable: Callable[[Path], bool] | None = None) -> None:
    """Refuse to write over a file, unless it is empty or `disposable` knows it for ours and without labels.

    The message is the path followed by `problem`. A file that `disposable` cannot read stays.
    """
    file = path.expanduser()
    require_writable(path)
    refuse_database(path)
    if not file.exists() or (file.is_file() and not file.stat().st_size):
        return
    try:
        replaceable = disposable is not None and disposable(file)
    except (ValueError, OSError):
        replaceable = False
    if not replaceable:
        raise InputError(f"{path} {problem}")
