"""Installing the llama.cpp that suits this machine. This needs the standard library alone."""
