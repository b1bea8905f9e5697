"""Find and validate the TOML files that define tasks, judges, runs and gates."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from llmeval.databases import refuse_database
from llmeval.errors import InputError

if TYPE_CHECKING:  # A gate's file is read without pydantic, which is slow to load.
    from pydantic import BaseModel

Kind = Literal["tasks", "judges"]
Schema = TypeVar("Schema", bound="BaseModel")


def builtin_files(kind: Kind) -> dict[str, Path]:
    """The shipped definitions by name: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    folder = package / "builtin" / kind
    if not folder.is_dir():
        folder = package.parent / kind
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def find_definition(kind: Kind, name: str | Path) -> Path:
    """The file behind a built-in name or a user's own TOML path."""
    builtin = builtin_files(kind)
    if str(name) in builtin:
        return builtin[str(name)]
    if Path(name).is_file():
        return Path(name)
    others = "a file of questions" if kind == "tasks" else "a built-in scorer, a function"
    raise InputError(
        f"There is no {kind[:-1]} {str(name)!r}. Use one of {', '.join(builtin)}, {others}, or the path of a "
        "TOML file."
    )


def read_toml(path: Path) -> dict[str, Any]:
    refuse_database(path)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}.") from None


def read_definition(path: Path, schema: type[Schema], context: Any = None) -> Schema:
    from pydantic import ValidationError

    try:
        return schema.model_validate(read_toml(path), context=context)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise InputError(f"{path}: {'; '.join(faults)}.") from None
