"""What the LightningModule is built from: its base class, optimizers, calibration and starting weights."""
