"""`use`: a run's setup, written for another program. Foreign text appears only in string literals."""

import shlex
import textwrap
from collections.abc import Iterable

from gguf_bleu.engine.work import USUAL_CACHE
from gguf_bleu.errors import InputError
from gguf_bleu.results.deployment import Deployment
from gguf_bleu.results.of_runs import unwrapped
from gguf_bleu.text import json_literal, listed, printable

_WIDTH = 78
_LAST_OF_FOUR_DIGITS = 0xFFFF
_OLLAMA_CACHES = ("f16", "q8_0", "q4_0")


def _comment(*sentences: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(printable(" ".join(sentences)), _WIDTH)]


def _heading(deployment: Deployment, *further: str) -> list[str]:
    run, info = deployment.run, deployment.run.info
    lines = _comment(f"{info.model} {info.quant}, {run.test_set.pair}, as in run {run.id[:6]}.")
    if count := unwrapped(run):
        lines += _comment(
            f"In that run, {count:,} of {len(run.rows):,} outputs had other text around the",
            "translation. gguf-bleu removed it before scoring, and this does not.",
        )
    return [*lines, *_comment(*further), ""]


def _refuse_encoder(deployment: Deployment, program: str) -> None:
    if deployment.model.shape.encoder:
        raise InputError(
            f"{program} cannot run {deployment.run.info.model}, which is an encoder-decoder model.\n"
            "Use --with python."
        )


def _stop(deployment: Deployment) -> list[str]:
    return ["\n"] if deployment.stops_at_line_break else []


def llama_server(deployment: Deployment) -> list[str]:
    _refuse_encoder(deployment, "llama-server")
    sampling, cache = deployment.sampling, deployment.run.spec.kv_cache
    command = ["llama-server", "--model", deployment.path, "--ctx-size", deployment.context]
    command += ["--lora", deployment.adapter] if deployment.adapter else []
    command += ["--gpu-layers", deployment.gpu_layers] if deployment.gpu_layers else []
    command += ["--cache-type-k", cache, "--cache-type-v", cache] if cache != USUAL_CACHE else []
    request = {
        "prompt": deployment.example.join(deployment.prompt_parts),
        "n_predict": deployment.max_tokens,
        "stop": _stop(deployment),
        **sampling.for_llama_server(deployment.context),
    }
    fields = ",\n".join(f'  "{name}": {json_literal(value)}' for name, value in request.items())
    return [
        *_heading(deployment),
        *_comment("Start the server:"),
        printable(shlex.join(map(str, command))),
        "",
        *_comment(
            "Then send this from another terminal. The translation is the answer's content.",
            "The last sentence in the prompt is the one to translate: replace it with your own.",
        ),
        "curl http://127.0.0.1:8080/completion --json @- <<'END'",
        f"{{\n{fields}\n}}",
        "END",
    ]


def _prompt_lines(deployment: Deployment) -> Iterable[str | None]:
    """Each with its line break, and None where the source sentence goes."""
    for n, part in enumerate(deployment.prompt_parts):
        if n:
            yield None
        yield from part.splitlines(keepends=True)


def _go_string(text: str) -> str:
    """Ollama drops what Go deems unprintable, such as a no-break space or a recent emoji."""

    def escaped(char: str) -> str:
        if ord(char) > _LAST_OF_FOUR_DIGITS:
            return f"\\U{ord(char):08x}"
        return char if char.isprintable() else f"\\u{ord(char):04x}"

    return "".join(map(escaped, json_literal(text)))


def _ollama_path(path: object) -> str:
    if '"' in str(path) or not str(path).isprintable():
        raise InputError(f"A Modelfile cannot name {path}.\nMove it to a path with a plainer name.")
    return f'"{path}"'


def ollama(deployment: Deployment) -> list[str]:
    _refuse_encoder(deployment, "Ollama")
    sampling, cache = deployment.sampling, deployment.run.spec.kv_cache
    if deployment.model.files[1:]:
        raise InputError(
            "Ollama cannot load a model that is split into several files.\n"
            "Join them with llama-gguf-split --merge, or use --with llama-server."
        )
    if cache not in _OLLAMA_CACHES:
        raise InputError(
            f"Ollama has no {cache} KV cache, only {listed(_OLLAMA_CACHES)}.\n"
            "Use --with llama-server."
        )
    notes = []
    if cache != USUAL_CACHE:
        notes += [f"Start Ollama with OLLAMA_FLASH_ATTENTION=1 OLLAMA_KV_CACHE_TYPE={cache}."]
    if sampling.temperature:
        notes += ["Ollama applies these sampler settings in its own order, so translations differ."]
    # In Go's templates, `{{-` drops the line break before it.
    actions = (_go_string(line) if line else ".Prompt" for line in _prompt_lines(deployment))
    template = "\n".join(f"{{{{- {action} }}}}" for action in actions)
    parameters = {
        "num_ctx": deployment.context,
        "num_predict": deployment.max_tokens,
        "repeat_last_n": deployment.context,
        **sampling.values,
    }
    return [
        *_heading(deployment, *notes),
        *_comment("Save this as Modelfile, and then run:"),
        "#   ollama create translator -f Modelfile",
        '#   ollama run translator "Your sentence."',
        f"FROM {_ollama_path(deployment.path)}",
        *([f"ADAPTER {_ollama_path(deployment.adapter)}"] if deployment.adapter else []),
        f'TEMPLATE """{template}"""',
        *(f"PARAMETER {name} {value}" for name, value in parameters.items()),
        *(f'PARAMETER stop """{text}"""' for text in _stop(deployment)),
    ]


_PYTHON = """\
import sys

import llama_cpp

llm = llama_cpp.Llama({loading}
)
{processor}

def translate(sentence):
    prompt = ({prompt}
    )
{translating}


if __name__ == "__main__":
    for line in sys.stdin:
        print(translate(line.strip()))"""
_PROCESSOR = '''

def penalty_and_temperature(tokens, logits):
    """As in the run: the penalty covers the prompt, and the temperature comes before top-p."""
    seen = logits[tokens]
    logits[tokens] = (seen * {penalty!r}).clip(max=0) + (seen / {penalty!r}).clip(min=0)
    return logits / {temperature!r}
'''
_DECODER = """\
    answer = llm(prompt, max_tokens={max_tokens}, stop={stop}, temperature={temperature}{sampler})
    return answer["choices"][0]["text"].strip()"""
_ENCODER_DECODER = """\
    tokens = llm.tokenize(prompt.encode(), special=True)
    array = (llama_cpp.llama_token * len(tokens))(*tokens)
    llama_cpp.llama_encode(llm.ctx, llama_cpp.llama_batch_get_one(array, len(tokens)))
    llm.reset()
    start, output = llama_cpp.llama_model_decoder_start_token(llm.model), []
    for token in llm.generate([start], temp={temperature}{sampler}):
        if token == llm.token_eos() or len(output) == {max_tokens}:
            break
        output.append(token)
    return llm.detokenize(output).decode(errors="replace").strip()"""


def _python_loading(deployment: Deployment) -> str:
    context, cache = deployment.context, deployment.run.spec.kv_cache
    lines = [f"model_path={str(deployment.path)!r},", f"n_ctx={context},"]
    if deployment.model.shape.encoder:  # it reads a prompt in one batch
        lines += [f"n_batch={context},", f"n_ubatch={context},"]
    else:
        lines += ["flash_attn=True,"]
    if deployment.adapter:
        lines += [f"lora_path={str(deployment.adapter)!r},"]
    if deployment.gpu_layers:
        lines += [f"n_gpu_layers={deployment.gpu_layers},"]
    if cache != USUAL_CACHE:
        from gguf import GGMLQuantizationType

        number = GGMLQuantizationType[cache.upper()].value
        lines += [f"type_k={number},  # {cache}", f"type_v={number},"]
    return "".join(f"\n    {line}" for line in [*lines, "verbose=False,"])


def python(deployment: Deployment) -> list[str]:
    sampling, is_encoder = deployment.sampling, deployment.model.shape.encoder
    processor = sampler = ""
    if sampling.temperature:
        sampler += f", top_k={sampling.top_k}, top_p={sampling.top_p}, min_p=0"
    if sampling.temperature or sampling.repeat_penalty != 1:
        temperature = (sampling.temperature or 1) / deployment.model.logit_scale
        processor = _PROCESSOR.format(penalty=sampling.repeat_penalty, temperature=temperature)
        sampler += ", logits_processor=[penalty_and_temperature]"
    translating = (_ENCODER_DECODER if is_encoder else _DECODER).format(
        max_tokens=deployment.max_tokens,
        stop=_stop(deployment),
        temperature=1 if sampling.temperature else 0,
        sampler=sampler,
    )
    terms = [repr(line) if line else "sentence" for line in _prompt_lines(deployment)]
    source = _PYTHON.format(
        loading=_python_loading(deployment),
        processor=processor,
        prompt="\n        " + "\n        + ".join(terms),
        translating=translating,
    )
    usage = "It needs llama-cpp-python, and translates each line of its standard input."
    # Python would take a comment in the first two lines for the name of an encoding.
    return ["#!/usr/bin/env python3", "", *_heading(deployment, usage), source]


_WRITERS = {"llama-server": llama_server, "ollama": ollama, "python": python}


def written(deployment: Deployment, program: str | None) -> str:
    usual = "python" if deployment.model.shape.encoder else "llama-server"
    return "\n".join(_WRITERS[program or usual](deployment)) + "\n"
