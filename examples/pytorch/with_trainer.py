"""Trains a small GPT-2 with Hugging Face's Trainer. Nothing in it names rondo.

RONDO_REPLACE_GLOO=1 torchrun --nproc-per-node 2 with_trainer.py
"""

import tempfile

import torch
import transformers

transformers.set_seed(0)
config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
model = transformers.GPT2LMHeadModel(config)
counting = [(torch.arange(16) + start) % 50 for start in range(64)]
data = [{"input_ids": tokens, "labels": tokens} for tokens in counting]

with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder, use_cpu=True, ddp_backend="gloo", learning_rate=1e-2, num_train_epochs=3, save_strategy="no"
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
    trainer.train()
    loss = trainer.evaluate()["eval_loss"]
if trainer.is_world_process_zero():
    print(f"\nfinal loss {loss!r}")
