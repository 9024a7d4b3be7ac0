"""Runs in COMET's environment. It answers each line of JSON triples with a line of their scores."""

import json
import math
import os
import sys


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the libraries print

    import torch
    from comet import load_from_checkpoint

    def reply(scores: list[float]) -> None:
        if not all(map(math.isfinite, scores)):
            sys.exit("its model gave a score that is not a number")
        replies.write(json.dumps(scores) + "\n")
        replies.flush()

    model = load_from_checkpoint(sys.argv[1])
    has_gpu = torch.cuda.is_available() or torch.backends.mps.is_available()
    # comet-score always halves the precision, which most processors have to emulate.
    if has_gpu:
        model.half()
    model.set_embedding_cache()
    reply([])
    for line in sys.stdin:
        samples = [{"src": src, "mt": mt, "ref": ref} for src, mt, ref in json.loads(line)]
        reply(model.predict(samples, gpus=int(has_gpu), num_workers=0, progress_bar=False).scores)


if __name__ == "__main__":
    main()
