"""A Lightning job of two ranks. Once it steps, each leaves its pid in the folder given.

It needs no launcher: Lightning starts rank 1 as a child of rank 0.
"""

import os
import sys
import time

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy

FOLDER = sys.argv[1]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(32, 32)

    def training_step(self, batch, index):
        time.sleep(0.1)  # It stands for the GPU's work.
        return self.layer(batch).sum()

    def on_train_batch_end(self, *others):
        open(f"{FOLDER}/worker-{os.getpid()}", "a").close()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy=DDPStrategy(process_group_backend="gloo"),
    max_epochs=1,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    default_root_dir=FOLDER,
).fit(Model(), torch.utils.data.DataLoader(torch.randn(100_000, 32), batch_size=2, num_workers=1))
