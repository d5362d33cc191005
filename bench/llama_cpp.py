"""llama.cpp's rates on Vulkan for a GGUF file."""

import json
import os
import statistics
import subprocess

_NO_COOPERATIVE_MATRICES = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}


def rates(
    program: str,
    path: str | os.PathLike[str],
    runs: dict[str, tuple[int, int, int]],
    matrices: bool = True,
) -> dict[str, float]:
    """Tokens a second. Each run has its context, its prompt tokens and its generated tokens.

    `program` is llama-bench. Without `matrices` it uses no cooperative matrices.
    """
    environment = {**os.environ, **({} if matrices else _NO_COOPERATIVE_MATRICES)}
    found = {}
    for name, (context, prompt, generated) in runs.items():
        flags = f"-fa 1 -ngl 99 -o json -d {context} -p {prompt} -n {generated}".split()
        output = subprocess.run(
            [program, "-m", path, *flags], capture_output=True, text=True, env=environment
        )
        if output.returncode != 0:
            raise RuntimeError(f"{program} failed: {output.stderr[-500:]}")
        (result,) = json.loads(output.stdout)
        if "Vulkan" not in result["backends"] or not result["gpu_info"]:
            raise RuntimeError(f"{program} did not run on Vulkan")
        found[name] = float(statistics.median(result["samples_ts"]))
    return found


def batch_rates(
    program: str, path: str | os.PathLike[str], batches: list[int], prompt: int, generated: int
) -> dict[int, tuple[float, float]]:
    """For each batch, the tokens a second of decode, and of the whole run with the prompts.

    `program` is llama-batched-bench. Each rate is its best, with one cache for all sequences or
    with one each.
    """
    # The first round compiles shaders.
    rounds = ",".join(map(str, batches * 3))
    flags = f"-fa 1 -ngl 99 --output-format jsonl -npp {prompt} -ntg {generated} -npl {rounds}"
    flags += f" -c {max(batches) * (prompt + generated)}"
    found = dict.fromkeys(batches, (0.0, 0.0))
    for cache in ("-kvu", "-no-kvu"):
        command = [program, "-m", path, *flags.split(), cache]
        output = subprocess.run(command, capture_output=True, text=True)
        if output.returncode != 0:
            raise RuntimeError(f"{program} failed: {output.stderr[-500:]}")
        lines = (output.stdout + output.stderr).splitlines()
        for run in (json.loads(line) for line in lines if line.startswith("{")):
            decode, whole = found[run["pl"]]
            found[run["pl"]] = max(decode, run["speed_tg"]), max(whole, run["speed"])
    return found
