"""An OpenAI-compatible server as MODEL: a real llama-server, and a stand-in for faults."""

import shutil
import signal
import threading
import time
from pathlib import Path

import httpx2
import pytest

from gguf_bleu import InputError, RunError, compare, evaluate, pick, report, use
from gguf_bleu.api import pull
from gguf_bleu.events import Note
from gguf_bleu.experiment.backends import openai_api, served_model
from gguf_bleu.paths import is_server, without_credentials
from tests.support import commands, programs, random_models
from tests.support.commands import invoke
from tests.support.ladders import GOOD, SOURCES, ladder, write_set
from tests.support.openai_server import Server

SET = {"data": "set.tsv", "limit": 20}
KEY = "sk-very-secret"


@pytest.fixture
def server(monkeypatch):
    write_set()
    monkeypatch.setattr(served_model, "_CLOCK_TICK", 0.01)
    monkeypatch.setattr(openai_api, "LONGEST_PAUSE", 0.01)
    monkeypatch.delenv(openai_api.KEY_VARIABLE, raising=False)
    yield (running := Server(GOOD))
    running.stop()


@pytest.mark.parametrize(
    "given, kept",
    [
        ("http://localhost:11434/v1#llama3.2:3b", "http://localhost:11434/v1#llama3.2:3b"),
        ("https://me:pw@host.example/api/v1/?key=x#a/b", "https://host.example/api/v1/#a/b"),
        ("https://host.example/v1beta/openai", "https://host.example/v1beta/openai"),
        ("https://huggingface.co/owner/v1#readme", None),
        ("https://host.example/v1/model.gguf#token", None),
    ],
)
def test_which_addresses_are_servers(given, kept):
    cleaned = without_credentials(given)
    assert (cleaned if is_server(cleaned) else None) == kept
    assert kept or "#" not in cleaned


def test_it_translates_at_once_and_leaves_blank_what_it_cannot_know(server, tiny):
    def slowly(request):
        time.sleep(0.05)
        return GOOD, "stop"

    server.answer = slowly
    result = evaluate([f"{server.url}#m:3b", tiny], likelihood=True, max_tokens=5, **SET)
    run = result.runs[0]
    assert (run.label, round(run.bleu.score), run.prompt) == ("m:3b (server)", 100, "few-shot")
    assert run.size is run.bits is run.quant is run.kv_cache is run.perplexity is None
    assert server.most_at_once == 8 and len(server.requests) == 20
    request = min(server.requests, key=lambda request: request["seed"])
    assert request["prompt"].endswith(f"English: {SOURCES[5]}\nGerman:")
    assert (request["model"], request["top_k"], request["repeat_penalty"]) == ("m:3b", 40, 1.18)

    report.write(result, "r.html")
    report.write(result, "r.md")
    assert "SHA-256" not in invoke("runs", "show", run.id).stdout
    assert compare([run.id]).runs[0].server == f"{server.url}#m:3b"
    with pytest.raises(InputError, match="no file to set up"):
        use(run.id)
    with pytest.raises(InputError, match="is a server, and has no file"):
        pull(server.url)


def test_stored_work_is_reused_until_the_server_has_another_model(server):
    first = evaluate(server.url, **SET).runs[0]
    again = evaluate(server.url, on_event=(events := []).append, **SET).runs[0]
    assert again.id == first.id
    (note,) = (event.text for event in events if isinstance(event, Note))
    assert len(server.requests) == 20 and f"runs remove {first.id[:6]}" in note
    evaluate(server.url, **SET | {"limit": 25})
    assert len(server.requests) == 25
    server.about = {"meta": {"size": 123}}
    assert evaluate(server.url, **SET).runs[0].id != first.id and len(server.requests) == 45
    server.answer = lambda request: (" Das Boot legt nie ab.", "stop")
    assert evaluate(server.url, **SET).runs[0].bleu.score < 50


@pytest.mark.parametrize("setting", [{"template_tokens": 20}, {"is_strict": True}])
def test_a_server_that_does_not_continue_plain_text_gets_a_chat(server, setting):
    vars(server).update(setting)
    server.answer = lambda request: (f"Here is the translation:\n\n{GOOD}", "stop")
    run = evaluate(server.url, on_event=(events := []).append, **SET).runs[0]
    assert (run.prompt, run.translations[0], run.unwrapped) == ("chat", GOOD.strip(), 20)
    roles = [message["role"] for message in server.requests[0]["messages"]]
    assert roles == ["user", "assistant"] * 5 + ["user"]
    notes = [event.text for event in events if isinstance(event, Note)]
    assert any("neither top-k" in note for note in notes) == server.is_strict


def test_a_leading_line_break_and_reasoning_lose_no_translation(server):
    server.answer = lambda request: ("" if request.get("stop") else f"\n{GOOD}\nMore", "length")
    run = evaluate(server.url, **SET).runs[0]
    assert set(run.translations) == {GOOD.strip()} and not run.cut
    server.answer = lambda request: (
        (GOOD, "stop") if request["max_tokens"] > 2000 else (None, "length")
    )
    assert set(evaluate(server.url, prompt="chat", **SET).runs[0].translations) == {GOOD.strip()}
    server.answer = lambda request: (GOOD, "length")
    assert evaluate(server.url, fresh=True, **SET).runs[0].cut == 20


def test_passing_faults_are_retried_and_a_lasting_one_keeps_the_work(server):
    faults = [503, 429, 500]
    server.fault = lambda request: faults and faults.pop()
    assert evaluate(server.url, **SET).runs[0].n == 20 and not faults

    server.requests.clear()
    server.fault = lambda request: len(server.requests) >= 10 and 503
    with pytest.raises(RunError, match=r"answered 503: .* 8 times in a row"):
        evaluate(server.url, parallel=1, seed=1, **SET)
    server.fault = lambda request: None
    assert evaluate(server.url, seed=1, **SET).runs[0].n == 20 and len(server.requests) < 23


def test_a_connection_that_drops_at_the_first_sentence_is_retried(server, monkeypatch):
    send, drops = httpx2.Client.request, [httpx2.ReadError("dropped")]

    def dropping(client, method, url, json):
        if drops and "top_k" in (json or {}):
            raise drops.pop()
        return send(client, method, url, json=json)

    monkeypatch.setattr(httpx2.Client, "request", dropping)
    assert evaluate(server.url, **SET).runs[0].n == 20 and not drops


def test_wrong_names_addresses_and_options_get_their_cause(server):
    server.models = ["llama3.2:latest", "qwen3:8b"]
    assert evaluate(f"{server.url}#llama3.2", **SET).runs[0].model == "llama3.2"
    for model, options, message in [
        (server.url, {}, "has llama3.2:latest, qwen3:8b.\nName one"),
        (f"{server.url}#qwen3:9b", {}, "Did you mean qwen3:8b"),
        (f"{server.url}#qwen3:8b", {"kv_cache": "q8_0"}, "Start the server with them"),
        (server.url.removesuffix("/v1"), {}, "give a server as in"),
        ("http://localhost:port/v1", {}, "no valid host and port"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(model, **SET | options)
    with pytest.raises(RunError, match="cannot be reached"):
        evaluate(f"http://127.0.0.1:{commands.free_port()}/v1", **SET)


def test_the_key_is_sent_but_never_stored_or_shown(server, monkeypatch):
    server.key, arguments = KEY, ["eval", server.url, "--data", "set.tsv", "--limit", 5]
    assert "needs a key" in invoke(*arguments, status=2).output
    monkeypatch.setenv(openai_api.KEY_VARIABLE, KEY + "x")
    shown = invoke(*arguments, status=2).output
    monkeypatch.setenv(openai_api.KEY_VARIABLE, f" {KEY}\n")
    shown += invoke(*arguments, "--json", "--report", "r.html").output
    server.fault = lambda request: 400
    shown += invoke(*arguments, "--fresh", status=2).output
    assert "refuses the key" in shown and "fault for ***" in shown and KEY not in shown
    assert "For the sentence 'Boat " in shown
    assert not any(
        KEY.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file()
    )


def test_one_key_goes_to_one_remote_host_and_local_text_to_no_proxy(server, monkeypatch):
    monkeypatch.setenv(openai_api.KEY_VARIABLE, KEY)
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{commands.free_port()}")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.delenv("no_proxy", raising=False)
    assert evaluate(server.url, **SET).runs[0].n == 20
    monkeypatch.setattr(openai_api, "is_local", lambda address: False)
    monkeypatch.setenv("NO_PROXY", "*")
    result = evaluate([server.url, server.url.replace("127.0.0.1", "localhost")], **SET)
    assert "would go to both 127.0.0.1 and localhost" in result.failures[0].error


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_the_server_and_the_run_resumes(server):
    released = threading.Event()
    server.answer = lambda request: (
        len(server.requests) > 12 and released.wait(60),
        (GOOD, "stop"),
    )[1]
    arguments = "eval", server.url, "--data", "set.tsv", "--limit", 30, "--parallel", 1
    process = commands.start(*arguments)
    commands.wait_for(lambda: commands.stored_rows() == 12)
    process.send_signal(signal.SIGINT)
    commands.finish(process, 130, timeout=30)
    released.set()
    assert "12 of 30 are done" in commands.run(*arguments)[1]


@pytest.mark.slow
def test_pick_compares_a_server_with_files_and_prefers_a_file_that_is_as_good(server, tmp_path):
    options = {"data": "set.tsv", "limit": 600, "margin": 12}
    poor = ladder(tmp_path / "poor", {"Q8_0": " Das Boot legt nie ab."}, name="poor")
    result = pick([poor, server.url], **options)
    assert result.recommended_run.server and result.recommended_run.memory is None
    assert result.search.file is result.search.pull is None
    assert (
        "Run it" not in invoke("pick", poor, server.url, "--data", "set.tsv", "--limit", 200).stdout
    )
    good = random_models.build_scripted(Path("good.gguf"), [GOOD])
    assert pick([server.url, good], **options).recommended_run.model == "good"


@pytest.mark.extended
def test_a_real_llama_server_scores_within_the_interval_of_its_file(real):
    if not shutil.which("llama-server"):
        pytest.skip("needs llama-server")
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    (file,) = pull(name, models_dir=real(name))
    options = {"data": "sample", "limit": 8, "shots": 1, "max_tokens": 16, "preset": "greedy"}
    with programs.llama_server(file) as address:
        runs = evaluate([file, address], prompt="auto,chat", threads=1, **options).runs
    for own, served in zip(runs[:2], runs[2:], strict=True):
        low, high = own.scores["chrf++"].ci
        assert own.prompt == served.prompt and low <= served.scores["chrf++"].score <= high
        assert len(set(own.translations) & set(served.translations)) >= 5
