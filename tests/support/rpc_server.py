"""llama.cpp's RPC server on loopback: a real second device on a machine with no GPU."""

import ctypes as c
import sys

from gguf_bleu.engine.library import ggml

if __name__ == "__main__":
    cpu = ggml("ggml", "ggml_backend_dev_by_type", c.c_void_p, c.c_int)(0)
    arguments = c.c_char_p, c.c_char_p, c.c_size_t, c.c_size_t, c.c_void_p
    serve = ggml("ggml-rpc", "ggml_backend_rpc_start_server", None, *arguments)
    serve(f"127.0.0.1:{sys.argv[1]}".encode(), None, 1, 1, (c.c_void_p * 1)(cpu))
