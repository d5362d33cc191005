"""Makes all pipelines of models. Each argument is JSON: a name, a path and the options."""

import json
import sys

import pumice
from pumice.llm import LanguageModel

for name, path, options in map(json.loads, sys.argv[1:]):
    print(f"model {name}", file=sys.stderr, flush=True)
    if path.endswith(".pt2"):
        pumice.load(path, **options)
        continue
    model = LanguageModel.load(path, **options)
    for tokens in (512, 1):
        model.reset()
        model.logits([1] * tokens)
    if model.max_batch > 1:
        model.step([model.generate([1], 1, 1.0, top_p=0.9) for _ in range(model.max_batch)])
