# llama-cpp-python forces llama.cpp's "common" library on, but never loads it.
# It is slow to compile. This variable hides the forced one.
set(LLAMA_BUILD_COMMON OFF)
