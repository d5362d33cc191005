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
