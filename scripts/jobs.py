"""The jobs of ./dev."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import environment, platforms
from .build import build, build_apart
from .environment import BUILD, PREFIX, PYTHON, ROOT, WORK
from .wheel import build_self_contained

Job = Callable[[list[str]], None]

_PARALLEL = ("-n", "auto", "--maxprocesses", "8", "--dist", "worksteal")


def _prepare(*targets: str) -> None:
    with environment.locked():
        environment.set_up()
        environment.link_vulkan()
        build(*targets)


def _call(*command: str | Path, **extra: str) -> None:
    status = subprocess.call(command, cwd=ROOT, env={**environment.variables(), **extra})
    if status != 0:
        sys.exit(status)


def _install(listing: Path) -> None:
    _call(
        PYTHON,
        "-m",
        "pip",
        "install",
        "-q",
        "--root-user-action=ignore",
        "--no-deps",
        "-r",
        listing,
    )


def run(arguments: list[str]) -> None:
    """run a command with the built pumice on PATH, importable and visible to find_package"""
    if not arguments:
        sys.exit("usage: ./dev run COMMAND...")
    _prepare()
    try:
        os.execvpe(arguments[0], arguments, environment.variables())
    except OSError as error:
        sys.exit(f"dev: cannot run {arguments[0]}: {error.strerror}")


def demo(arguments: list[str]) -> None:
    """classify a photograph with a pretrained ResNet-18"""
    run([str(PYTHON), str(ROOT / "examples" / "classify.py"), *arguments])


def bench(arguments: list[str]) -> None:
    """time Pumice beside the peers that are present"""
    _prepare()
    _call(PYTHON, "-m", "bench", *arguments)


def _test_in_shards(variables: dict[str, str]) -> None:
    shards = min(os.cpu_count() or 1, 4)

    def shard(index: int) -> None:
        part = {"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(index)}
        _call(BUILD / "pumice_tests", "--gtest_brief=1", **variables, **part)

    with ThreadPoolExecutor(shards) as pool:
        list(pool.map(shard, range(shards)))


def _checked() -> dict[str, str]:
    return {
        "VK_DRIVER_FILES": str(environment.lavapipe()),
        "PUMICE_VALIDATE": "1",
        "PUMICE_VERIFY": "1",
        "PUMICE_CACHE_DIR": str(WORK / "cache"),
    }


def _test_python(marks: str, variables: dict[str, str]) -> None:
    # The PyTorch device changes its process for good, so its tests run apart.
    for folder in ("tests/python", "tests/torch_device"):
        _call(PYTHON, "-m", "pytest", "-q", *_PARALLEL, "-m", marks, folder, **variables)


def _platform_in(job: str, arguments: list[str]) -> tuple[str | None, list[str]]:
    parser = argparse.ArgumentParser(f"./dev {job}", add_help=job != "test", allow_abbrev=False)
    parser.add_argument("--platform", choices=platforms.TARGETS, help="by default this machine's")
    if job != "test":
        return parser.parse_args(arguments).platform, []
    known, rest = parser.parse_known_args(arguments)
    return known.platform, rest


def _test_platform(name: str, arguments: list[str]) -> None:
    _prepare()  # For the answers of Linux.
    with environment.locked():
        built = platforms.TARGETS[name]().tests()
    variables = _checked() | {"GALLIVM_PERF": "nopt", "PUMICE_WHEEL": str(built)}
    _call(PYTHON, "-m", "pytest", "-q", f"tests/platforms/test_{name}.py", *arguments, **variables)


def test(arguments: list[str]) -> None:
    """run the tests on lavapipe, or --platform windows or aarch64; other arguments go to pytest"""
    platform, arguments = _platform_in("test", arguments)
    if platform:
        _test_platform(platform, arguments)
        return
    _prepare(*([] if arguments else ["pumice_tests"]))
    # These shaders take lavapipe longer to optimize than to run.
    variables = _checked() | {"GALLIVM_PERF": "nopt"}
    if arguments:
        _call(PYTHON, "-m", "pytest", "-q", *arguments, **variables)
    else:
        _test_in_shards(variables)
        _test_python("not slow", variables)
        libraries(["-m", "not slow"])
        vendors(["--quick"])
        with environment.locked():
            platforms.compile_for_windows()


def vendors(arguments: list[str]) -> None:
    """compile models for AMD, Intel and Adreno GPUs, and run their tiles on lavapipe"""
    _prepare("i915_shim", "pumice_run_tiles")
    _call(PYTHON, "-m", "tests.vendors", *arguments, **_checked())


def models(arguments: list[str]) -> None:
    """compare whole models with PyTorch, which takes long; any arguments go to pytest"""
    _prepare()
    _install(ROOT / "tests" / "models" / "requirements.txt")
    _call(PYTHON, "-m", "pytest", "-q", "tests/models", *arguments, PUMICE_VALIDATE="1")


def libraries(arguments: list[str]) -> None:
    """test transformers, Lightning and other libraries on the device; arguments go to pytest"""
    _prepare()
    _install(ROOT / "tests" / "libraries" / "requirements.txt")
    variables = _checked() | {"GALLIVM_PERF": "nopt"}
    _call(PYTHON, "-m", "pytest", "-q", *_PARALLEL, "tests/libraries", *arguments, **variables)


def extended(arguments: list[str]) -> None:
    """run the slow tests, such as those of the wheel and the docs; arguments go to pytest"""
    _prepare()
    if not arguments:
        _test_python("slow", _checked())
    _call(PYTHON, "-m", "pytest", "-q", "tests/extended", *arguments)


def tsan(_: list[str]) -> None:
    """run the test of threads under ThreadSanitizer"""
    _prepare()
    options = ["-DCMAKE_CXX_FLAGS_RELEASE=-O1 -g1 -fsanitize=thread", "-DPUMICE_TESTS=ON"]
    build_apart(WORK / "tsan", options, "pumice_thread_tests")
    with tempfile.TemporaryDirectory() as cache:
        _call(
            WORK / "tsan" / "pumice_thread_tests",
            VK_DRIVER_FILES=str(environment.lavapipe()),
            PUMICE_CACHE_DIR=cache,
            TSAN_OPTIONS="suppressions=tests/cpp/tsan.supp",
        )


def fuzz(arguments: list[str]) -> None:
    """fuzz the readers of files under AddressSanitizer and UndefinedBehaviorSanitizer"""
    _prepare()
    _call(PYTHON, "-m", "scripts.fuzz", *arguments)


def wheel(arguments: list[str]) -> None:
    """build a self-contained wheel in dist/, also for --platform windows or aarch64"""
    if platform := _platform_in("wheel", arguments)[0]:
        with environment.locked():
            environment.set_up()
            print(platforms.TARGETS[platform]().wheel())
        return
    _prepare()
    # The options are the same and the folder is as deep as BUILD, so ccache has the objects.
    print(build_self_contained(PREFIX, WORK / "wheel", ROOT / "dist", environment.variables(), {}))


def lint(arguments: list[str]) -> None:
    """check formatting, includes, clang-tidy, ruff and mypy; --fix reformats"""
    _prepare()
    _call(PYTHON, "-m", "scripts.lint", *arguments)


def main() -> None:
    every = (demo, test, vendors, models, libraries, extended, tsan, fuzz, lint, bench, wheel, run)
    jobs: dict[str, Job] = {job.__name__: job for job in every}
    parser = argparse.ArgumentParser(
        prog="./dev",
        description="Sets up what is missing, builds, and then does a job.",
        epilog="\n".join(f"{name:9} {job.__doc__}" for name, job in jobs.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("job", choices=jobs)
    try:
        jobs[parser.parse_args(sys.argv[1:2]).job](sys.argv[2:])
    except subprocess.CalledProcessError as error:
        sys.exit(f"dev: {error}")
