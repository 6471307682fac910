"""Generates text with a language model whose layers are divided among the ranks.

RONDO_REPLACE_GLOO=1 rondo-run -n 3 python generate.py [MODEL]

The number of ranks must divide the model's key-value heads, of which the default model has three.
"""

import os
import sys

import torch
import transformers

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
ranks = int(os.environ.get("WORLD_SIZE", "1"))
divided = {"distributed_config": transformers.DistributedConfig(tp_size=ranks)} if ranks > 1 else {}
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **divided)
tokenizer = transformers.AutoTokenizer.from_pretrained(name)

tokens = model.generate(
    **tokenizer("The capital of France is", return_tensors="pt"), max_new_tokens=12, do_sample=False
)
if os.environ.get("RANK", "0") == "0":
    print(f"generated {tokenizer.decode(tokens[0])!r}")
