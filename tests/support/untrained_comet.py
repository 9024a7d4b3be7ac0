"""Run in COMET's environment: writes a small checkpoint with random weights into a folder.

Its subfolder `reference-free` gets one that reads no references.
"""

import sys
from pathlib import Path

import pytorch_lightning
import torch
import yaml
from comet.models import ReferencelessRegression, RegressionMetric
from transformers import XLMRobertaConfig, XLMRobertaTokenizerFast

folder = Path(sys.argv[1])
encoder = str(folder / "encoder")
tokenizer = XLMRobertaTokenizerFast.from_pretrained("FacebookAI/xlm-roberta-base")
tokenizer.save_pretrained(encoder)
XLMRobertaConfig(
    vocab_size=len(tokenizer),
    hidden_size=32,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=64,
    max_position_embeddings=514,
).save_pretrained(encoder)


def save(model, kind, place):
    (place / "checkpoints").mkdir(parents=True, exist_ok=True)
    settings = dict(model.hparams) | {"class_identifier": kind}
    (place / "hparams.yaml").write_text(yaml.safe_dump(settings))
    saved = {"state_dict": model.state_dict(), "hyper_parameters": dict(model.hparams)}
    saved["pytorch-lightning_version"] = pytorch_lightning.__version__
    torch.save(saved, place / "checkpoints/model.ckpt")


options = {"pretrained_model": encoder, "load_pretrained_weights": False, "hidden_sizes": [32]}
torch.manual_seed(0)
model = RegressionMetric(**options)
# Like a trained one, it falls from about 0.9 as the translation moves away from the reference.
first, last = (part for part in model.estimator.ff if isinstance(part, torch.nn.Linear))
with torch.no_grad():
    first.weight *= 0.05
    first.weight[:, 3 * 32 : 4 * 32] += 0.1
    last.weight[:], last.bias[:] = -0.02, 0.9
save(model, "regression_metric", folder)

# This one falls as the translation moves away from the source.
model = ReferencelessRegression(**options)
first, last = (part for part in model.estimator.ff if isinstance(part, torch.nn.Linear))
with torch.no_grad():
    first.weight *= 0.05
    first.weight[:, 3 * 32 :] += 0.1
    last.weight[:], last.bias[:] = -0.02, 0.9
save(model, "referenceless_regression_metric", folder / "reference-free")
