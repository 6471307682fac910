"""Fits a line with Lightning, which starts the second process itself. Nothing in it names rondo.

RONDO_REPLACE_GLOO=1 python with_lightning.py
"""

import lightning
import torch
from torch import Tensor
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset


class Line(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        loss = mse_loss(self.layer(batch[0]), batch[1])
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.05)


lightning.seed_everything(0)
inputs = torch.randn(128, 8)
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, logger=False, enable_checkpointing=False
)
trainer.fit(Line(), DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=8))
loss = trainer.callback_metrics["loss"].item()
if trainer.is_global_zero:
    print(f"\nfinal loss {loss!r}")
