import os
from types import SimpleNamespace

import psutil
import pytest

from gguf_bleu import InputError, score
from gguf_bleu.engine import parallel
from gguf_bleu.scoring import sacre
from gguf_bleu.settings import amounts
from tests.support.examples import REFERENCES


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(parallel.Machine, "measure", lambda devices: SimpleNamespace(cores=3))


def test_few_calls_start_no_process_and_many_leave_none():
    before = psutil.Process().children()
    assert set(parallel.starmap(os.getpid, [()] * 7, calls_per_worker=4)) == {os.getpid()}
    assert os.getpid() not in set(parallel.starmap(os.getpid, [()] * 8, calls_per_worker=4))
    with pytest.raises(InputError):
        list(parallel.starmap(amounts.seconds, [["1m"], ["soon"], ["2m"]], calls_per_worker=1))
    assert psutil.Process().children() == before


def test_ter_is_the_same_in_workers(monkeypatch):
    translations = [" ".join(sorted(line.split())) for line in REFERENCES]
    alone = score([translations], reference=REFERENCES, ter=True).runs[0].scores["ter"]
    monkeypatch.setenv("GGUF_BLEU_HOME", "another")
    monkeypatch.setattr(sacre._Ter, "_slice_characters", 500)
    assert score([translations], reference=REFERENCES, ter=True).runs[0].scores["ter"] == alone
