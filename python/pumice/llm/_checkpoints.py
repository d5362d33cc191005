"""Reading models and tokenizers with `transformers`, and tokenizers as the bytes of their files."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .._core import Error, UnsupportedError

Folder = str | os.PathLike[str]
Files = dict[str, bytes]


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise Error("this needs transformers: pip install transformers") from None
    return transformers


@contextmanager
def _in_one_line(context: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as cause:
        reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
        raise Error(f"{context}: {reason}") from cause


def read_model(name: Folder, progress: Callable[[str], None]) -> Any:
    transformers = import_transformers()
    from ._kinds import check_checkpoint

    config = None
    # An adapter has none, and another may need its own code. Any other cause comes again below.
    with suppress(Exception):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config is not None:
        check_checkpoint(config, os.fspath(name))
    progress("reading the checkpoint")
    with _in_one_line(f"cannot load {name}"):
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            name, output_loading_info=True
        )
    parameters = dict(model.named_parameters(remove_duplicate=False))
    if missing := sorted(parameters.keys() & report["missing_keys"]):
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise UnsupportedError(
            f"{name} is not a whole {type(model).__name__}: {missing[0]}{more} would be random"
        )
    return model


def read_tokenizer(name: Folder, context: str) -> Any:
    with _in_one_line(context):
        return import_transformers().AutoTokenizer.from_pretrained(name)


def tokenizer_from(files: Files) -> Any:
    """Some tokenizers read their files again when they are saved, so the copies last as long."""
    folder = Path(tempfile.mkdtemp(prefix="pumice-tokenizer-"))
    try:
        for name, contents in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(contents)
        tokenizer = read_tokenizer(folder, "cannot load the saved tokenizer")
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(tokenizer, shutil.rmtree, folder, ignore_errors=True)
    return tokenizer


def files_of(tokenizer: Any) -> Files:
    with _in_one_line("cannot save the tokenizer"), tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        paths = (path for path in Path(folder).rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
