"""Run in an environment with transformers and PEFT: saves checkpoints, and translates with them."""

import json
import sys
from pathlib import Path

import peft
import torch
import transformers as hf

SMALL = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 1024,
    "initializer_range": 0.2,
}


def qwen(folder, tokenizer):
    tokenizer = hf.AutoTokenizer.from_pretrained(tokenizer)
    config = hf.Qwen3Config(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **SMALL)
    hf.Qwen3ForCausalLM(config).to(torch.bfloat16).save_pretrained(folder, max_shard_size="7MB")
    tokenizer.save_pretrained(folder)


def gemma(folder):
    """`folder` has its tokenizer.model. The weights go into the older, pickled format."""
    config = hf.Gemma3TextConfig(
        vocab_size=600, bos_token_id=1, eos_token_id=2, query_pre_attn_scalar=32, **SMALL
    )
    config.architectures = ["Gemma3ForCausalLM"]
    config.tie_word_embeddings = False
    config.save_pretrained(folder)
    torch.save(hf.Gemma3ForCausalLM(config).state_dict(), Path(folder, "pytorch_model.bin"))


def t5_pickled(folder, name):
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(name)
    torch.save(model.state_dict(), Path(folder, "pytorch_model.bin"))


def adapter(folder, base, text):
    """A few steps of real training on that text."""
    targets = ["q_proj", "k_proj", "v_proj", "down_proj"]
    config = peft.LoraConfig(r=4, lora_alpha=8, use_rslora=True, target_modules=targets)
    model = peft.get_peft_model(load(base), config)
    ids = hf.AutoTokenizer.from_pretrained(base)(text, return_tensors="pt").input_ids
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(4):
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)


def load(folder):
    return hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def translate(folder, prompts, answers, tokens, lora=None):
    """Greedy first lines, and the answers' perplexity."""
    model = peft.PeftModel.from_pretrained(load(folder), lora) if lora else load(folder)
    if Path(folder, "tokenizer.model").exists():
        from sentencepiece import SentencePieceProcessor

        pieces = SentencePieceProcessor(str(Path(folder, "tokenizer.model")), add_bos=True)
        encode, decode = pieces.encode, pieces.decode
    else:
        tokenizer = hf.AutoTokenizer.from_pretrained(folder)
        encode, decode = (
            tokenizer.encode,
            lambda ids: tokenizer.decode(ids, skip_special_tokens=True),
        )
    lines, losses = [], []
    for prompt, answer in zip(prompts, answers, strict=True):
        ids, whole = encode(prompt), torch.tensor([encode(f"{prompt} {answer}")])
        output = model.generate(torch.tensor([ids]), max_new_tokens=tokens, do_sample=False)
        lines.append(decode(output[0, len(ids) :].tolist()).split("\n")[0].strip())
        with torch.no_grad():
            logits = model(whole).logits[0, len(ids) - 1 : -1]
        losses.append(
            torch.nn.functional.cross_entropy(logits, whole[0, len(ids) :], reduction="none")
        )
    return lines, float(torch.cat(losses).mean().exp())


torch.manual_seed(0)
results = [globals()[name](*arguments) for name, *arguments in json.load(sys.stdin)]
print(json.dumps(results))
