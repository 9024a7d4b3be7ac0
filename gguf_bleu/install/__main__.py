"""python -m gguf_bleu.install [BACKEND]: replace this environment's llama.cpp."""

import sys

from gguf_bleu.install.engine import main

main(sys.argv[1] if len(sys.argv) > 1 else "auto")
