"""Runs each fuzzer for a while. Those of C++ readers are built with Clang and its sanitizers."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from .build import build_apart
from .environment import PREFIX, PYTHON, ROOT, WORK

_CPP_READERS = ("pt2", "pte", "npy", "size_expression")
READERS = (*_CPP_READERS, "gguf")
_FOLDER = WORK / "fuzz"
_SANITIZE = "-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"


def _build() -> None:
    options = [
        f"-DCMAKE_C_COMPILER={PREFIX / 'bin' / 'clang-22'}",
        f"-DCMAKE_C_FLAGS_RELEASE=-O1 -g1 {_SANITIZE}",
        f"-DCMAKE_CXX_COMPILER={PREFIX / 'bin' / 'clang++-22'}",
        f"-DCMAKE_CXX_FLAGS_RELEASE=-O1 -g1 -D_GLIBCXX_ASSERTIONS {_SANITIZE}",
        "-DPUMICE_FUZZ=ON",
    ]
    build_apart(_FOLDER / "build", options, *(f"fuzz_{reader}" for reader in _CPP_READERS))


def _write_seeds() -> None:
    if not (_FOLDER / "seeds").exists():
        subprocess.run([PYTHON, "-m", "tests.fuzz.seeds", _FOLDER / "new"], cwd=ROOT, check=True)
        (_FOLDER / "new").rename(_FOLDER / "seeds")


def _command(reader: str, seconds: int) -> list[str]:
    if reader not in _CPP_READERS:
        script = ROOT / "tests" / "fuzz" / f"{reader}_reader.py"
        return [str(PYTHON), str(script), f"--seconds={seconds}"]
    corpus = _FOLDER / "corpus" / reader
    corpus.mkdir(parents=True, exist_ok=True)
    options = [f"-max_total_time={seconds}", "-timeout=25", f"-artifact_prefix={reader}-"]
    options += [f"-max_len={1024 if reader in _CPP_READERS[2:] else 65536}"]
    return [f"build/fuzz_{reader}", *options, str(corpus), f"seeds/{reader}"]


def _survives(reader: str, seconds: int) -> bool:
    log = _FOLDER / f"{reader}.log"
    with log.open("w") as file:
        status = subprocess.call(_command(reader, seconds), cwd=_FOLDER, stderr=file)
    print(f"{reader}: {log.read_text(errors='replace').splitlines()[-1]}; see {log}", flush=True)
    return status == 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("--readers", nargs="+", choices=READERS, default=READERS)
    parser.add_argument("--seconds", type=int, default=600, help="for each; default: %(default)s")
    arguments = parser.parse_args()
    _FOLDER.mkdir(exist_ok=True)
    if set(arguments.readers) & set(_CPP_READERS):
        _build()
        _write_seeds()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = [pool.submit(_survives, reader, arguments.seconds) for reader in arguments.readers]
    sys.exit(not all(run.result() for run in runs))


if __name__ == "__main__":
    main()
