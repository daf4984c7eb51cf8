"""A rank of Hugging Face's Trainer, for torchrun. Once it steps, it leaves its pid in the folder given.

It trains a tiny GPT-2 with DDP, gradient accumulation and a DataLoader worker.
"""

import os
import sys
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

FOLDER = sys.argv[1]


def collate(indices):
    tokens = torch.randint(256, (len(indices), 16))
    return {"input_ids": tokens, "labels": tokens}


class AfterStep(TrainerCallback):
    def on_step_end(self, args, state, control, **others):
        open(f"{FOLDER}/worker-{os.getpid()}", "a").close()
        time.sleep(0.1)  # It stands for the GPU's work.


config = GPT2Config(vocab_size=256, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
arguments = TrainingArguments(
    f"{FOLDER}/output",
    use_cpu=True,
    ddp_backend="gloo",
    ddp_find_unused_parameters=False,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    dataloader_num_workers=1,
    remove_unused_columns=False,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
)
Trainer(
    model=GPT2LMHeadModel(config),
    args=arguments,
    train_dataset=range(200_000),
    data_collator=collate,
    callbacks=[AfterStep()],
).train()
