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
    is_mac = torch.backends.mps.is_available()
    has_gpu = torch.cuda.is_available() or is_mac
    # On a Mac, COMET asks torch to fork its workers, which torch refuses if there are none.
    options = {"gpus": int(has_gpu), "num_workers": int(is_mac), "progress_bar": False}
    # comet-score always halves the precision, which most processors have to emulate.
    if has_gpu:
        model.half()
    model.set_embedding_cache()
    for line in sys.stdin:
        triples = json.loads(line)
        samples = [{"src": src, "mt": mt, "ref": ref} for src, mt, ref in triples]
        if not (model.requires_references() or any(ref for _, _, ref in triples)):
            samples = [{"src": src, "mt": mt} for src, mt, _ in triples]
        reply(model.predict(samples, **options).scores)


if __name__ == "__main__":
    main()
